// The colours, axes and labels that all plots share.

// Okabe and Ito's palette, which colour-blind readers can tell apart, and greys that show on a light or a dark page.
const COLOURS = {
  blue: "#1a82c2", orange: "#e69f00", green: "#009e73", red: "#d55e00", pink: "#cc79a7", sky: "#56b4e9",
  slate: "#6b7787", grey: "#9aa5b1",
};
const COSTS = { params: "Parameters", macs: "MACs", latency: "Latency (ms)" };

/** Plotly reads tags, links among them, in every label. */
const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Plotly wraps no label by itself. */
function wrapped(text, width) {
  const lines = String(text).match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{${width}}`, "gu")) ?? [];
  return lines.map(literal).join("<br>");
}

const axis = (title, more = {}) => ({
  title: { text: literal(title), standoff: 8 }, type: "linear", gridcolor: "#edf0f3", zeroline: false, automargin: true,
  ...more,
});

/** `range` is in powers of ten. */
function logAxis(title, range) {
  const decades = range[1] - range[0];
  const ticks = { tickangle: 0, nticks: innerWidth < 760 ? 4 : 6, tickformat: range[1] < 3 ? "~g" : "~s" };
  return axis(title, { type: "log", range, ...ticks, ...(decades > 0.9 && decades < 3 && { dtick: "D2" }) });
}

/** The extent of the values with some room around it, in the axis's own units. */
function padded(values, isLog, room = 0.08) {
  const scaled = values.filter((value) => value != null).map((value) => (isLog ? Math.log10(value) : value)).filter(Number.isFinite);
  if (!scaled.length) return [0, 1];
  const low = scaled.reduce((a, b) => Math.min(a, b));
  const high = scaled.reduce((a, b) => Math.max(a, b));
  const margin = (high - low) * room || (isLog ? 0.1 : 1);
  return [low - margin, high + margin];
}

const measuredCosts = (networks) =>
  Object.entries(COSTS).filter(([cost]) => networks.some((each) => each.score != null && each[cost] != null));
