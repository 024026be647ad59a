// Score against cost, and against E.

const KINDS = {
  other: { label: "searched", glyph: "●", symbol: "circle", colour: COLOURS.grey, size: 7, opacity: 0.65 },
  over: { label: "over a limit", glyph: "✖", symbol: "x", colour: COLOURS.grey, size: 7, opacity: 0.65 },
  front: { label: "on the front", glyph: "●", symbol: "circle", colour: COLOURS.blue, size: 9 },
  everywhere: { label: "one type everywhere", glyph: "▲", symbol: "triangle-up", colour: COLOURS.green, size: 11 },
  plain: { label: "plain backbone", glyph: "■", symbol: "square", colour: COLOURS.slate, size: 10 },
  finalist: { label: "finalist or candidate", glyph: "◆", symbol: "diamond", colour: COLOURS.orange, size: 11 },
};
const CROWD = 800;
const LONGEST_CALLOUT = 48;

function kindOf(network, front) {
  if (!network.feasible) return "over";
  if (network.plain_id === network.id) return "plain";
  if (network.role === "finalist" || network.role === "candidate") return "finalist";
  if (network.role === "everywhere") return "everywhere";
  return front.has(network) ? "front" : "other";
}

/** Of a crowd, one network for each small cell of the visible area: the outline stays, and drawing stays quick. */
function thinned(networks, { x, ranges }) {
  if (networks.length <= CROWD) return networks;
  const cell = (value, [low, high], cells) => Math.floor(((value - low) / (high - low)) * cells);
  const visible = networks
    .map((each) => [each, cell(Math.log10(each[x]), ranges.x, 64), cell(each.score, ranges.y, 44)])
    .filter(([, column, row]) => column >= 0 && column < 64 && row >= 0 && row < 44);
  if (visible.length <= CROWD) return visible.map(([each]) => each);
  return [...new Map(visible.map(([each, column, row]) => [column * 44 + row, each])).values()];
}

function intervalBars(networks, color, hasBar = () => true) {
  const reach = (end) => networks.map((each) => (each[end] != null && hasBar(each) ? Math.abs(each[end] - each.score) : null));
  return { error_y: { array: reach("high"), arrayminus: reach("low"), color, thickness: 1.5, width: 0 } };
}

/** A longer name would hide the points, and is one click away. */
const hasShortName = ({ name }) => name?.length <= LONGEST_CALLOUT;

// Each function below gives one series of a scene: {x, ranges, front, diameter}, where only bubbles have a diameter.

/** Dotted curves along which score / parameters is constant, labelled where they leave the plot. */
function equalEfficiency({ ranges }) {
  const [[left, right], top] = [ranges.x, ranges.y[1]];
  const bottom = Math.max(ranges.y[0], top / 100);
  // Through points of the falling diagonal, so the curves spread out whether they run steep or flat.
  const through = (share) => ((top - share * (top - bottom)) * 1e6) / 10 ** (left + share * (right - left));
  const digits = Math.min(Math.max(Math.ceil(1 - Math.log10(through(0) / through(1) - 1)) + 1, 2), 8) || 2;
  const levels = [...new Set([0.2, 0.4, 0.6, 0.8].map((share) => Number(through(share).toPrecision(digits))))];
  // Just inside the edge, since Plotly drops a label that is a rounding error outside.
  const exit = (level) => Math.min(Math.log10((top / level) * 1e6), right) - (right - left) * 1e-6;
  const scores = Array.from({ length: 25 }, (_, step) => bottom + ((top - bottom) * step) / 24);
  const traces = levels.map((level) => ({
    type: "scatter", mode: "lines", hoverinfo: "skip", line: { color: COLOURS.grey, dash: "dot", width: 1 },
    x: scores.map((score) => (score / level) * 1e6), y: scores,
  }));
  const annotations = levels.map((level) => ({
    x: exit(level), y: (level * 10 ** exit(level)) / 1e6, text: `E ${level}`, showarrow: false, yanchor: "top", xanchor: "right",
    font: { size: 10 },
  }));
  return { label: "equal E", glyph: "┈", colour: COLOURS.grey, traces, annotations };
}

const lineThrough = (networks, { x }, label, glyph, line) =>
  networks.length > 0 && { label, glyph, colour: line.color, traces: [points(networks, x, {}, { mode: "lines", line })] };

function kindSeries(kind, all, scene) {
  const { label, glyph, colour, symbol, size, opacity } = KINDS[kind];
  const { x, front, diameter } = scene;
  // Small bubbles are drawn last, so that they lie on top.
  const networks = [...thinned(all, scene)].sort((a, b) => b.params - a.params);
  const look = diameter ? { size: networks.map(diameter), opacity: opacity ? 0.45 : 0.75 } : { symbol, size, opacity };
  const bars = !diameter && intervalBars(networks, `${colour}66`, (each) => !opacity || front.has(each));
  return {
    label, glyph, colour, networks, isThinned: networks.length < all.length,
    named: networks.filter((each) => each.name || kind === "finalist"),
    traces: [points(networks, x, { color: colour, ...look, line: { color: "#fff", width: 0.5 } }, bars)],
    callouts: networks.filter((each) => hasShortName(each) && !each.recommended).map((each) => [each, each.name]),
  };
}

function ring(network, { x, diameter }, label, glyph, colour, symbol, room) {
  const marker = { symbol, color: colour, size: (diameter?.(network) ?? 12) + room, line: { width: 2 } };
  const trace = points([network], x, marker, !diameter && intervalBars([network], colour));
  return { label, glyph, colour, networks: [network], named: [network], traces: [trace] };
}

function recommendedSeries(pick, scene) {
  const text = hasShortName(pick) ? `Recommended: ${pick.name}` : "Recommended";
  return { ...ring(pick, scene, "recommended", "◯", COLOURS.red, "circle-open", 10), callouts: [[pick, text]] };
}

function publishedSeries(references, scene) {
  const trace = points(references, scene.x, { symbol: "star", size: 12, color: COLOURS.pink });
  const callouts = references.map((each) => [each, each.name]);
  return references.length > 0 && { label: "published", glyph: "★", colour: COLOURS.pink, traces: [trace], callouts };
}

function constraintLine(limit, scene) {
  const [left, right] = scene.ranges.x;
  const ends = limit >= 10 ** left && limit <= 10 ** right ? scene.ranges.y.map((score) => ({ [scene.x]: limit, score })) : [];
  return lineThrough(ends, scene, "constraint", "┆", { color: COLOURS.red, dash: "dash", width: 1 });
}

/** `x` is the cost itself, or "e". */
function describeScores(study, cost, x, zoom) {
  const isDrawn = (each) => each?.score != null && each[x] > 0 && study.admits(each);
  const shown = study.networks.filter(isDrawn);
  const published = study.references.map((each) => ({ ...each, score: each.accuracy, e: each.accuracy / (each.params / 1e6) }));
  const references = published.filter((each) => isDrawn(each) && Number.isFinite(each[x]));
  const [all, front] = [[...shown, ...references], frontOf(shown, cost)];
  const largest = shown.reduce((most, each) => Math.max(most, each.params), 0);
  const diameter = x === "e" ? (each) => Math.max((shown.length > 200 ? 14 : 30) * Math.sqrt(each.params / largest), 4) : undefined;
  const ranges = zoom ?? {
    x: padded(all.map((each) => each[x]), true, diameter ? 0.14 : 0.08),
    y: padded([...all.map((each) => each.score), ...front.map((each) => each.high)], false, 0.12),
  };
  const scene = { x, ranges, diameter, front: new Set(front) };
  const widths = study.widths.map((id) => study.byId.get(id)).filter(isDrawn).sort((a, b) => a[x] - b[x]);
  const kinds = Object.keys(KINDS).map((kind) => [kind, shown.filter((each) => kindOf(each, scene.front) === kind)]);
  const series = [
    x === "params" && shown.length > 0 && equalEfficiency(scene),
    !diameter && lineThrough(front, scene, "Pareto front", "━", { color: COLOURS.blue, shape: "hv", width: 1.5 }),
    !diameter && widths.length > 1 && lineThrough(widths, scene, "plain backbone at each width", "╌", { color: COLOURS.slate, dash: "dash", width: 1.2 }),
    constraintLine(study.constraints[x], scene),
    ...kinds.map(([kind, members]) => members.length > 0 && kindSeries(kind, members, scene)),
    publishedSeries(references, scene),
    isDrawn(study.pick) && recommendedSeries(study.pick, scene),
    study.selected !== study.pick && isDrawn(study.selected) && ring(study.selected, scene, "selected", "□", COLOURS.pink, "square-open", 8),
  ];
  const title = COSTS[x] ?? "E (% per million parameters)";
  const layout = { xaxis: logAxis(title, [...ranges.x]), yaxis: axis(study.scoreTitle, { range: [...ranges.y] }) };
  return { title: `${study.title}: ${study.scoreTitle} against ${title}`, x, diameter, series: series.filter(Boolean), layout };
}

panels.front = (section, study) => {
  const [legend, costs] = [new Legend(), measuredCosts(study.networks)];
  let cost;
  const plotOf = (name, key) =>
    new NetworkPlot(plotIn(section, name), (zoom) => describeScores(study, cost, key ?? cost, zoom), (network) => study.select(network), legend);
  const plots = [plotOf("front"), plotOf("efficiency", "e")];

  function update(resets) {
    for (const plot of plots) {
      plot.current = study.selected;
      if (resets) plot.reset();
      else plot.draw();
    }
    part(section, "thinned").hidden = !plots.some((plot) => plot.figure.series.some((series) => series.isThinned));
    part(section, "selected").replaceChildren("Selected: ", ...inBrief(study.selected, study));
  }

  part(section, "legend").replaceWith(legend.node);
  makeSwitch(section.querySelector(".switch"), costs, study.cost, (chosen) => ((cost = chosen), update(true)));
  study.addEventListener("select", () => update(false));
  study.addEventListener("limit", () => update(true));
  offerLimits(section, study, costs);
};
