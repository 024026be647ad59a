// The selected network: its figures, diagram, learning curves and runs.

const MOST_CURVES = 30;

function networkFacts(network, plain) {
  const cost = (key) => {
    const change = plain && plain !== network && (100 * network[key]) / plain[key] - 100;
    return amount(network[key]) + (change ? ` (${signed(change)}%)` : "");
  };
  const facts = [
    ["estimate", network.estimate_low != null && `${fixed(network.estimate)} (${fixed(network.estimate_low)} to ${fixed(network.estimate_high)})`],
    ["validation", spread(network.accuracy, network.deviation)],
    ["test", spread(network.test_accuracy, network.test_deviation)],
    ["gain over plain", network.gain != null && gainOf(network)],
    ["parameters", cost("params")],
    ["MACs", cost("macs")],
    ["latency", network.latency != null && `${fixed(network.latency)} ms${network.latency_low == null ? "" : ` (${fixed(network.latency_low)} to ${fixed(network.latency_high)})`}`],
    ["E", fixed(network.efficiency, 1)],
    ...Object.entries(network.backbone).map(([knob, value]) => [knob, String(value)]),
    ["id", String(network.id)],
  ];
  return facts.filter(([, value]) => value).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
}

function curveTraces(runs, column, line) {
  return runs.slice(-MOST_CURVES).map(({ run, curve: [first, step, values] }) => ({
    type: "scatter", mode: values.length < 8 ? "lines+markers" : "lines", line, marker: { size: 5 }, opacity: 0.8, connectgaps: true,
    x0: first, dx: step, y: values.map((point) => point[column]), name: literal(`run ${run}`),
  }));
}

panels.network = (section, study) => {
  const runsOf = (network) => study.runs.filter((run) => run.id === network?.id);

  function drawCurves(runs, plainRuns) {
    const epochs = Math.max(0, ...[...runs, ...plainRuns].map(({ curve: [first, step, values] }) => first + step * (values.length - 1)));
    part(section, "curves").hidden = !runs.some((run) => run.curve[2].length);
    if (part(section, "curves").hidden) return;
    for (const [name, column, title] of [["loss", 0, "Training loss"], ["score", 1, "Validation (%)"]]) {
      const traces = [
        ...curveTraces(plainRuns, column, { color: COLOURS.grey, width: 1.5, dash: "dot" }),
        ...curveTraces(runs, column, { color: COLOURS.blue, width: 1.5 }),
      ];
      plotIn(section, name).hidden = name === "score" && study.split === "test";
      if (!plotIn(section, name).hidden) draw(plotIn(section, name), traces, { xaxis: axis("Epoch", epochs < 8 ? { dtick: 1 } : {}), yaxis: axis(title) });
    }
  }

  function showNetwork(network) {
    const [plain, runs] = [study.byId.get(network.plain_id), runsOf(network)];
    const tags = [
      network.id === study.recommended && "recommended",
      network.role, network.verdict, network.on_front && "front", !network.feasible && "over a limit",
      network.status !== "complete" && network.status,
    ];
    part(section, "tags").replaceChildren(...tags.filter(Boolean).map(badge));
    part(section, "name").textContent = network.architecture;
    part(section, "facts").replaceChildren(...networkFacts(network, plain));
    part(section, "diagram").replaceChildren(...diagram(study.sites[network.plain_id] ?? [], network.attention));
    part(section, "runs").replaceChildren(table(RUN_COLUMNS, runs));
    drawCurves(runs, plain === network ? [] : runsOf(plain));
  }

  study.onSelect.push(showNetwork);
  showNetwork(study.byId.get(study.recommended) ?? study.networks[0]);
};
