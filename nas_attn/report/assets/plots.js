// What all Plotly figures share.

// Okabe and Ito's palette, which colour-blind readers can tell apart. Shapes repeat what colours say.
const COLOURS = {
  blue: "#0072b2", orange: "#e69f00", green: "#009e73", red: "#d55e00", pink: "#cc79a7", sky: "#56b4e9",
  ink: "#1b2430", grey: "#9aa5b1",
};
const COSTS = { params: "Parameters", macs: "MACs", latency: "Latency (ms)" };

/** Plotly reads tags, links among them, in every label. */
const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const plotIn = (section, name) => section.querySelector(`[data-plot="${name}"]`);
const axis = (title, more = {}) => ({
  title: { text: literal(title), standoff: 8 }, type: "linear", gridcolor: "#edf0f3", zeroline: false, automargin: true,
  ...more,
});

function draw(node, traces, layout) {
  const base = {
    margin: { l: 52, r: 12, t: 8, b: 44 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#4a5563" },
    hoverlabel: { bgcolor: "#fff", bordercolor: COLOURS.grey, font: { color: COLOURS.ink }, align: "left" },
    hovermode: "closest",
    showlegend: false,
    // On a touch screen, dragging has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const config = {
    responsive: true, displaylogo: false, showTips: false, doubleClick: "reset",
    modeBarButtons: [["resetScale2d", "toImage"]], toImageButtonOptions: { format: "svg" },
  };
  return Plotly.react(node, traces, { ...base, ...layout }, config);
}

/** The extent of the values with some room around it, in the axis's own units. */
function padded(values, isLog, room = 0.08) {
  const scaled = values.map(isLog ? Math.log10 : Number).filter(Number.isFinite);
  if (!scaled.length) return [0, 1];
  const low = scaled.reduce((a, b) => Math.min(a, b));
  const high = scaled.reduce((a, b) => Math.max(a, b));
  const margin = (high - low) * room || (isLog ? 0.1 : 1);
  return [low - margin, high + margin];
}

const logAxis = (title, values, room) => axis(title, { type: "log", range: padded(values, true, room), ...logTicks(values) });

function logTicks(values) {
  const [low, high] = padded(values, true);
  return { tickangle: 0, nticks: innerWidth < 760 ? 4 : 6, tickformat: "~s", ...(high < 3 && { tickformat: "~g" }), ...(high - low > 0.9 && high - low < 3 && { dtick: "D2" }) };
}

/** The feasible networks that no other beats in both score and this cost, cheapest first. */
function frontOf(networks, cost) {
  const eligible = networks.filter((each) => each.feasible && each.score != null && each[cost] != null);
  let best = -Infinity;
  return eligible
    .sort((a, b) => a[cost] - b[cost] || b.score - a.score)
    .filter((each) => each.score > best && ((best = each.score), true));
}

const measuredCosts = (networks) =>
  Object.entries(COSTS).filter(([cost]) => networks.some((each) => each.score != null && each[cost] != null));

function hoverText(network) {
  const label = String(network.architecture).split("; ");
  const lines = label.length > 6 ? [...label.slice(0, 5), "…"] : label;
  const facts = `${fixed(network.score)}% · ${amount(network.params)} parameters · E ${fixed(network.e, 1)}`;
  return `<b>${lines.map(literal).join("<br>")}</b><br>${facts}`;
}

/** A trace of networks, each of which can be clicked. */
const points = (networks, x, marker, more = {}) => ({
  type: "scatter", mode: "markers", marker, hoverinfo: "text",
  x: networks.map((each) => each[x]), y: networks.map((each) => each.score),
  hovertext: networks.map(hoverText), customdata: networks.map((each) => each.id),
  ...more,
});

const legendEntry = (glyph, colour, label) => element("li", {}, element("b", { style: `color: ${colour}` }, glyph), label);
