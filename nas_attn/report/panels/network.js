// The selected network: its standing, figures, diagram, learning curves and runs.

const MOST_CURVES = 30;

function scoreOf({ score, low, high }) {
  if (score == null) return "";
  return `${fixed(score)}% (${low == null ? "one run gives no interval" : `95% interval ${fixed(low)} to ${fixed(high)}`})`;
}

const inBrief = (network, study) => [
  networkLink(network.id, network.label),
  ` ${network.score == null ? "has no score" : `scores ${scoreOf(network)}`}. ${study.standings[network.standing]}`,
];

function networkFacts(network, study) {
  const plain = study.byId.get(network.plain_id);
  const cost = (key) => {
    const change = plain && plain !== network && (100 * network[key]) / plain[key] - 100;
    return amount(network[key]) + (change ? ` (${signed(change)}%)` : "");
  };
  const range = network.latency_low == null ? "" : ` (${fixed(network.latency_low)} to ${fixed(network.latency_high)})`;
  const facts = [
    [study.hasValidation ? "estimate" : "mean on test", scoreOf(network)],
    ["validation", spread(network.accuracy, network.deviation)],
    ["test", spread(network.test_accuracy, network.test_deviation)],
    ["gain over plain", network.gain != null && gainOf(network)],
    ["parameters", cost("params")],
    ["MACs", cost("macs")],
    ["latency", network.latency != null && `${fixed(network.latency)} ms${range}`],
    ["E", fixed(network.efficiency, 1)],
    ...Object.entries(network.backbone).map(([knob, value]) => [knob, String(value)]),
    ["id", String(network.id)],
    ["architecture", network.name && network.architecture],
  ];
  return facts.filter(([, value]) => value).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
}

function curveSeries(network, runs, column, glyph, line) {
  const traces = runs.slice(-MOST_CURVES).map(({ run, curve: [first, step, values] }) => ({
    type: "scatter", mode: values.length < 8 ? "lines+markers" : "lines", line, marker: { size: 5 }, opacity: 0.8, connectgaps: true,
    x0: first, dx: step, y: values.map((point) => point[column]), hoverinfo: "x+y+text", hovertext: literal(`run ${run}`),
  }));
  return traces.length > 0 && { label: network.label, glyph, colour: line.color, traces };
}

panels.network = (section, study) => {
  const runsOf = (network) => study.runs.filter((run) => run.id === network?.id);
  const legend = new Legend();

  const describeCurves = (column, title) => () => {
    const [network, plain] = [study.selected, study.byId.get(study.selected.plain_id)];
    const [runs, plainRuns] = [runsOf(network), plain === network ? [] : runsOf(plain)];
    const isShort = [...runs, ...plainRuns].every(({ curve: [first, step, values] }) => first + step * (values.length - 1) < 8);
    const series = [
      curveSeries(plain, plainRuns, column, "┈", { color: COLOURS.grey, width: 1.5, dash: "dot" }),
      curveSeries(network, runs, column, "━", { color: COLOURS.blue, width: 1.5 }),
    ];
    const layout = { xaxis: axis("Epoch", isShort ? { dtick: 1 } : {}), yaxis: axis(title) };
    return { title: `${study.title}: ${title} by epoch`, series: series.filter(Boolean), layout };
  };
  const plots = [["score", 1, "Validation (%)"], ["loss", 0, "Training loss"]]
    .filter(([name]) => plotIn(section, name))
    .map(([name, column, title]) => new Plot(plotIn(section, name), describeCurves(column, title), legend));

  function showNetwork() {
    const [network, runs] = [study.selected, runsOf(study.selected)];
    const tags = [network.standing, network.role, network.verdict, network.on_front && "front", network.status !== "complete" && network.status];
    part(section, "tags").replaceChildren(...tags.filter(Boolean).map(badge));
    part(section, "standing").textContent = study.standings[network.standing];
    part(section, "name").textContent = network.label;
    part(section, "facts").replaceChildren(...networkFacts(network, study));
    Object.assign(part(section, "command"), { textContent: network.command, hidden: !network.runs });
    part(section, "diagram").replaceChildren(...diagram(study.outlines[network.plain_id] ?? [], network.attention));
    part(section, "runs").replaceChildren(table(RUN_COLUMNS, runs));
    part(section, "curves").hidden = !runs.some((run) => run.curve[2].length);
    legend.hidden.clear();
    if (!part(section, "curves").hidden) for (const plot of plots) plot.reset();
  }

  part(section, "legend").replaceWith(legend.node);
  study.addEventListener("select", showNetwork);
  showNetwork();
};
