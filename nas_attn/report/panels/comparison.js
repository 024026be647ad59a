// The fronts of several studies, in one plot for each kind of score.

const STUDY_COLOURS = [COLOURS.blue, COLOURS.orange, COLOURS.green, COLOURS.pink, COLOURS.red, COLOURS.sky, COLOURS.slate];
const STUDY_SHAPES = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle-up", "▲"], ["cross", "✚"]];

function studySeries(study, index, cost) {
  const [colour, [symbol, glyph]] = [STUDY_COLOURS[index % STUDY_COLOURS.length], STUDY_SHAPES[index % STUDY_SHAPES.length]];
  const networks = frontOf(study.networks, cost);
  const line = { color: colour, shape: "hv", width: 1.5 };
  const trace = points(networks, cost, { color: colour, symbol, size: 9 }, { mode: "lines+markers", line });
  return { label: study.title, glyph, colour, networks, named: networks.filter((each) => each.name || each.recommended), traces: [trace] };
}

function drawComparison(section, studies, open) {
  const costs = measuredCosts(studies.flatMap((study) => study.networks));
  const scored = studies.filter((study) => study.networks.some((each) => each.score != null));
  let cost;

  const describe = (scoreTitle) => (zoom) => {
    const series = scored.filter((study) => study.scoreTitle === scoreTitle).map((study) => studySeries(study, studies.indexOf(study), cost));
    const range = zoom?.x ?? padded(series.flatMap(({ networks }) => networks.map((each) => each[cost])), true);
    const yaxis = axis(scoreTitle, { range: padded(series.flatMap(({ networks }) => networks.map((each) => each.score))) });
    return { title: `Pareto fronts: ${scoreTitle}`, x: cost, series, layout: { xaxis: logAxis(COSTS[cost], range), yaxis } };
  };

  async function choose(network) {
    const index = studies.findIndex((study) => study.byId.get(network.id) === network);
    await open(index);
    studies[index].select(network);
    part(section, "selected").replaceChildren(`Selected in ${studies[index].title}: `, ...inBrief(network, studies[index]));
    part(section, "selected").querySelector("button").onclick = () => open(index).then(() => studies[index].reveal(network));
  }

  const plots = [...new Set(scored.map((study) => study.scoreTitle))].map((scoreTitle) => {
    const node = element("div", { class: "plot tall", "data-plot": "fronts" });
    part(section, "plots").append(element("div", {}, node));
    return new NetworkPlot(node, describe(scoreTitle), choose);
  });
  makeSwitch(section.querySelector(".switch"), costs, studies[0].cost, (chosen) => {
    cost = chosen;
    for (const plot of plots) plot.reset();
  });
}
