// Labels beside points, each where it hides the least.

const LETTER = { width: 7, height: 14 };
const BEARINGS = [[-1, -1], [1, -1], [1, 1], [-1, 1], [0, -1], [0, 1], [-1, 0], [1, 0]];
const DISTANCES = [14, 30, 50];

const overlap = (a, b) => Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2;

/** Annotations for `labels`, which are {x, y, text}. They and the `dots` to avoid are in the units of `ranges`. */
function placed(labels, dots, ranges, { width, height }) {
  const share = (value, [low, high]) => (value - low) / (high - low);
  const inPixels = ({ x, y }) => ({ x: share(x, ranges.x) * width, y: (1 - share(y, ranges.y)) * height });
  const taken = dots.map((dot) => ({ ...inPixels(dot), width: 12, height: 12, weight: 1 }));
  const isInside = (box) => Math.abs(box.x - width / 2) <= (width - box.width) / 2 && Math.abs(box.y - height / 2) <= (height - box.height) / 2;
  const harm = (box) => taken.reduce((sum, other) => sum + overlap(box, other) * other.weight, isInside(box) ? 0 : 1e6);

  return labels.map((label) => {
    const [at, lines] = [inPixels(label), label.text.split("<br>")];
    const size = { width: LETTER.width * Math.max(...lines.map((line) => line.length)), height: LETTER.height * lines.length };
    const places = DISTANCES.flatMap((distance) =>
      BEARINGS.map(([across, down]) => ({ ...size, x: at.x + across * (distance + size.width / 2), y: at.y + down * (distance + size.height / 2) })),
    );
    const harms = places.map(harm);
    const best = places[harms.indexOf(Math.min(...harms))];
    taken.push({ ...best, weight: 1e3 });
    return { ...label, ax: best.x - at.x, ay: best.y - at.y, arrowhead: 0, arrowwidth: 1, arrowcolor: COLOURS.grey, standoff: 6 };
  });
}
