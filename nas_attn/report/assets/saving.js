// Taking a plot or a table away from the page.

/** About the least that a saved figure's legend leaves for its plot, in pixels. */
const SAVED_PLOT = { width: 560, height: 400 };

function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `notText` finds where a spreadsheet would take text for a formula, a number or a date. */
function asCsv(keys, rows, notText) {
  const trap = new RegExp(notText, "g");
  const text = (value) => `"${value.replaceAll("\r", "\n").replace(trap, "'").replaceAll('"', '""')}"`;
  const cell = (value) => (typeof value === "string" ? text(value) : (value ?? ""));
  return [keys, ...rows.map((row) => keys.map((key) => cell(row[key])))].map((cells) => `${cells.join(",")}\n`).join("");
}

/** A figure that stands alone: on white, with a title, and a legend that ends with the lines of `key`. */
function asSvg({ title, data, layout, key = [] }) {
  const blank = (text) => ({ type: "scatter", mode: "markers", x: [null], y: [null], marker: { color: "#0000" }, name: wrapped(text, 44) });
  const entries = [...data.filter((trace) => trace.showlegend), ...key.map(blank)];
  const lines = entries.reduce((sum, { name }) => sum + name.split("<br>").length, 0);
  const heading = wrapped(title, 90);
  const figure = {
    data: [...data, ...key.map(blank)],
    layout: {
      ...layout, paper_bgcolor: "#fff", plot_bgcolor: "#fff", showlegend: entries.length > 0,
      title: { text: heading, x: 0.02, font: { size: 15 } }, legend: { tracegroupgap: 0 },
      margin: { ...layout.margin, t: layout.margin.t + 40 + 22 * heading.split("<br>").length },
    },
  };
  return Plotly.toImage(figure, { format: "svg", imageDataOnly: true, width: 960, height: Math.max(520, 200 + 22 * lines) });
}
