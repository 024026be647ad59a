// Score against cost, and against E.

const KINDS = {
  other: { label: "searched", glyph: "●", symbol: "circle", color: COLOURS.grey, size: 7, opacity: 0.65 },
  over: { label: "over a limit", glyph: "✖", symbol: "x", color: COLOURS.grey, size: 7, opacity: 0.65 },
  front: { label: "on the front", glyph: "●", symbol: "circle", color: COLOURS.blue, size: 9 },
  everywhere: { label: "one type everywhere", glyph: "▲", symbol: "triangle-up", color: COLOURS.green, size: 11 },
  plain: { label: "plain backbone", glyph: "■", symbol: "square", color: COLOURS.ink, size: 9 },
  finalist: { label: "finalist or candidate", glyph: "◆", symbol: "diamond", color: COLOURS.orange, size: 11 },
};
const CROWD = 800;

function kindOf(network, front) {
  if (!network.feasible) return "over";
  if (network.plain_id === network.id) return "plain";
  if (network.role === "finalist" || network.role === "candidate") return "finalist";
  if (network.role === "everywhere") return "everywhere";
  return front.has(network) ? "front" : "other";
}

/** Of a crowd, one network for each small cell of the visible area: the outline stays, and drawing stays quick. */
function thinned(networks, x, { xaxis, yaxis }) {
  if (networks.length <= CROWD) return networks;
  const cell = (value, [low, high], cells) => Math.floor(((value - low) / (high - low)) * cells);
  const visible = networks
    .map((each) => [each, cell(Math.log10(each[x]), xaxis.range, 64), cell(each.score, yaxis.range, 44)])
    .filter(([, column, row]) => column >= 0 && column < 64 && row >= 0 && row < 44);
  if (visible.length <= CROWD) return visible.map(([each]) => each);
  return [...new Map(visible.map(([each, column, row]) => [column * 44 + row, each])).values()];
}

/** Dotted curves along which score / parameters is constant, labelled where they leave the plot. */
function equalEfficiency({ xaxis, yaxis }) {
  const [[left, right], top] = [xaxis.range, yaxis.range[1]];
  const bottom = Math.max(yaxis.range[0], top / 100);
  // Through points of the falling diagonal, so the curves spread out whether they run steep or flat.
  const through = (share) => ((top - share * (top - bottom)) * 1e6) / 10 ** (left + share * (right - left));
  const digits = Math.min(Math.max(Math.ceil(1 - Math.log10(through(0) / through(1) - 1)) + 1, 2), 8) || 2;
  const levels = [...new Set([0.2, 0.4, 0.6, 0.8].map((share) => Number(through(share).toPrecision(digits))))];
  // Just inside the edge, since Plotly drops a label that is a rounding error outside.
  const exit = (level) => Math.min(Math.log10((top / level) * 1e6), right) - (right - left) * 1e-6;
  const scores = Array.from({ length: 25 }, (_, step) => bottom + ((top - bottom) * step) / 24);
  const traces = levels.map((level) => ({
    type: "scatter", mode: "lines", hoverinfo: "skip", line: { color: "#b8c1cb", dash: "dot", width: 1 },
    x: scores.map((score) => (score / level) * 1e6), y: scores,
  }));
  const annotations = levels.map((level) => ({
    x: exit(level), y: (level * 10 ** exit(level)) / 1e6, text: `E ${level}`, showarrow: false, yanchor: "top", xanchor: "right",
    font: { size: 10, color: "#6b7684" },
  }));
  return [traces, annotations];
}

panels.front = (section, study) => {
  const scored = study.networks.filter((network) => network.score != null);
  const references = study.references.map((each) => ({ ...each, score: each.accuracy, e: each.params && each.accuracy / (each.params / 1e6) }));
  const largest = [...scored, ...references].reduce((most, each) => Math.max(most, each.params ?? 0), 0);
  const bubble = (network) => Math.max((scored.length > 200 ? 14 : 30) * Math.sqrt(network.params / largest), 4);
  const pick = study.byId.get(study.recommended);
  const [frontPlot, bubblePlot] = [plotIn(section, "front"), plotIn(section, "efficiency")];
  const widths = scored.filter((each) => each.plain_id === each.id && Object.keys(each.backbone).every((knob) => knob === "width"));
  const hasBar = (network) => front.has(network) || !["other", "over"].includes(kindOf(network, front));
  let cost, front;

  function plot(node, x, title, zoomed) {
    const isBubbles = x === "e";
    const [shown, published] = [scored, references].map((all) => all.filter((each) => each[x] > 0));
    const both = [...shown, ...published];
    const layout = {
      xaxis: logAxis(title, both.map((each) => each[x]), isBubbles ? 0.14 : 0.08),
      yaxis: axis(`${capital(study.metric)} on ${study.split} (%)`, { range: padded([...both.map((each) => each.score), ...[...front].map((each) => each.high ?? NaN)], false, 0.12) }),
    };
    const ranges = (zoomed && node.layout) || layout;
    const [traces, annotations] = x === "params" ? equalEfficiency(ranges) : [[], []];
    const line = { color: COLOURS.blue, shape: "hv", width: 1.5 };
    if (!isBubbles) traces.push(points([...front], x, {}, { mode: "lines", line, hoverinfo: "skip" }));
    if (!isBubbles && widths.length > 1) {
      const rival = { name: "plain widths", mode: "lines", hoverinfo: "skip", line: { color: COLOURS.ink, dash: "dash", width: 1.2 } };
      traces.push(points(widths.filter((each) => each[x] > 0).sort((a, b) => a[x] - b[x]), x, {}, rival));
    }
    for (const [kind, { symbol, color, size, opacity }] of Object.entries(KINDS)) {
      const all = shown.filter((network) => kindOf(network, front) === kind);
      const members = thinned(all, x, ranges);
      if (members.length < all.length) section.querySelector("[data-thinned]").hidden = false;
      const marker = isBubbles ? { color, size: members.map(bubble), opacity: opacity ? 0.45 : 0.75 } : { color, symbol, size, opacity };
      const reach = (end, sign) => members.map((each) => (each[end] == null || !hasBar(each) ? null : sign * (each[end] - each.score)));
      const bars = !isBubbles && { error_y: { array: reach("high", 1), arrayminus: reach("low", -1), color: `${color}66`, thickness: 1.5, width: 0 } };
      traces.push(points(members, x, { ...marker, line: { color: "#fff", width: 0.5 } }, { name: kind, ...bars }));
    }
    if (pick?.[x] > 0) {
      const ring = { symbol: "circle-open", color: COLOURS.red, size: isBubbles ? bubble(pick) + 10 : 22, line: { width: 2 } };
      traces.push(points([pick], x, ring, { hoverinfo: "skip" }));
    }
    traces.push({
      type: "scatter", mode: "markers+text", name: "published", hoverinfo: "text+y", textposition: "bottom center", cliponaxis: false,
      x: published.map((each) => each[x]), y: published.map((each) => each.score), text: published.map((each) => literal(each.name)),
      marker: { symbol: "star", size: 12, color: COLOURS.pink }, textfont: { size: 10 },
    });
    const limit = study.limits[x];
    const shapes = limit ? [{ type: "line", x0: limit, x1: limit, yref: "paper", y0: 0, y1: 1, line: { color: COLOURS.red, dash: "dash", width: 1 } }] : [];
    // An unchanged uirevision keeps the reader's zoom.
    draw(node, traces, { ...layout, annotations, shapes, uirevision: x });
  }

  const redraw = new Map([
    [frontPlot, (zoomed) => plot(frontPlot, cost, COSTS[cost], zoomed)],
    [bubblePlot, (zoomed) => plot(bubblePlot, "e", "E", zoomed)],
  ]);
  makeSwitch(section.querySelector(".switch"), measuredCosts(scored), study.cost, (chosen) => {
    [cost, front] = [chosen, new Set(frontOf(scored, chosen))];
    redraw.get(frontPlot)(false);
    redraw.get(bubblePlot)(true);
    const kinds = new Set(scored.map((network) => kindOf(network, front)));
    section.querySelector(".legend").replaceChildren(
      ...Object.entries(KINDS).filter(([kind]) => kinds.has(kind)).map(([, each]) => legendEntry(each.glyph, each.color, each.label)),
      ...(pick ? [legendEntry("◯", COLOURS.red, "recommended")] : []),
      ...(widths.length > 1 ? [legendEntry("╌", COLOURS.ink, "plain backbone at each width")] : []),
      ...(references.length ? [legendEntry("★", COLOURS.pink, "published")] : []),
      ...(study.limits[cost] ? [legendEntry("┆", COLOURS.red, "limit")] : []),
    );
  });
  for (const [node, again] of redraw) {
    node.on("plotly_click", (event) => study.select(event.points[0].customdata, "nearest"));
    node.on("plotly_relayout", () => again(true));
  }
};
