// The fronts of several studies in one plot.

function drawComparison(section, studies, open) {
  const colours = [COLOURS.blue, COLOURS.orange, COLOURS.green, COLOURS.pink, COLOURS.red, COLOURS.sky, COLOURS.ink];
  const shapes = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle-up", "▲"], ["cross", "✚"]];
  const look = (index) => [colours[index % colours.length], ...shapes[index % shapes.length]];
  const node = plotIn(section, "fronts");
  const costs = measuredCosts(studies.flatMap((study) => study.networks));
  if (!costs.length) return node.remove();

  makeSwitch(section.querySelector(".switch"), costs, studies[0].cost, (cost) => {
    const traces = studies.map((study, index) => {
      const [color, symbol] = look(index);
      const line = { color, shape: "hv", width: 1.5 };
      return points(frontOf(study.networks, cost), cost, { color, symbol, size: 9 }, { mode: "lines+markers", line });
    });
    const title = [...new Set(studies.map((study) => `${capital(study.metric)} on ${study.split}`))].join(" / ");
    draw(node, traces, { xaxis: logAxis(COSTS[cost], traces.flatMap((trace) => trace.x)), yaxis: axis(`${title} (%)`) });
  });
  node.on("plotly_click", async ({ points: [{ curveNumber, customdata }] }) => {
    await open(curveNumber);
    studies[curveNumber].select(customdata, "start");
  });
  section.querySelector(".legend").append(...studies.map((study, index) => legendEntry(look(index)[2], look(index)[0], study.title)));
}
