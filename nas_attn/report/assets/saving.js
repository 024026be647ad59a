// Taking a plot or a table away from the page.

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

/** A figure that stands alone: on white, with a title, a legend, and a numbered key to the `named` points. */
function asSvg({ title, data, layout, named = [] }) {
  const key = named.map(({ label }, index) => ({
    type: "scatter", mode: "markers", x: [null], y: [null], marker: { opacity: 0 }, name: wrapped(`${index + 1}: ${label}`, 44),
  }));
  const numbers = named.map(({ x, y }, index) => ({
    x, y, text: String(index + 1), ax: index % 2 ? 18 : -18, ay: 22, arrowhead: 0, arrowwidth: 1,
  }));
  const entries = [...data.filter((trace) => trace.showlegend), ...key];
  const lines = entries.reduce((sum, { name }) => sum + name.split("<br>").length, 0);
  const heading = wrapped(title, 90);
  const figure = {
    data: [...data, ...key],
    layout: {
      ...layout, paper_bgcolor: "#fff", plot_bgcolor: "#fff", showlegend: entries.length > 0,
      title: { text: heading, x: 0.02, font: { size: 15 } }, legend: { tracegroupgap: 0 },
      margin: { ...layout.margin, t: layout.margin.t + 40 + 22 * heading.split("<br>").length },
      annotations: [...layout.annotations, ...numbers],
    },
  };
  return Plotly.toImage(figure, { format: "svg", imageDataOnly: true, width: 960, height: Math.max(520, 200 + 22 * lines) });
}
