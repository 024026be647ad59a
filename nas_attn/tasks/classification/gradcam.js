// Painting each Grad-CAM grid over its image.

const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

/** The value at a fractional place in a list. */
function between(values, place, read = (value) => value) {
  const clamped = Math.min(Math.max(place, 0), values.length - 1);
  const share = clamped % 1;
  return read(values[Math.floor(clamped)]) * (1 - share) + read(values[Math.ceil(clamped)]) * share;
}

panels.gradcam = (section) => {
  for (const figure of section.querySelectorAll("[data-heat]")) {
    const [heat, canvas] = [JSON.parse(figure.dataset.heat), figure.querySelector("canvas")];
    const picture = new ImageData(canvas.width, canvas.height);
    const place = (pixel, cells) => ((pixel + 0.5) / canvas.width) * cells.length - 0.5;
    for (let y = 0, index = 0; y < canvas.height; y++) {
      for (let x = 0; x < canvas.width; x++) {
        const level = between(heat, place(y, heat), (row) => between(row, place(x, row))) / 100;
        for (const band of [0, 1, 2]) picture.data[index++] = between(VIRIDIS, level * 4, (colour) => colour[band]);
        picture.data[index++] = 150;
      }
    }
    canvas.getContext("2d").putImageData(picture, 0, 0);
  }
};
