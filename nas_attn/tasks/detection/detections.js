// Each detector's precision against recall, for one class or on average.

panels.detections = (section) => {
  const networks = [...section.querySelectorAll("[data-curves]")].map((node) => JSON.parse(node.dataset.curves));
  const [choice, colours] = [section.querySelector("select"), Object.values(COLOURS)];
  const recalls = [...Array(101).keys()];
  const trace = (all, index) => {
    const curves = all.filter(({ label }) => choice.value === "" || label === Number(choice.value));
    return {
      type: "scatter", mode: "lines", name: `Network ${index + 1}`, x: recalls,
      y: recalls.map((recall) => curves.reduce((sum, { precision }) => sum + precision[recall], 0) / curves.length),
      line: { color: colours[index % colours.length], dash: ["solid", "dash", "dot", "dashdot"][index % 4] },
    };
  };
  choice.onchange = () =>
    draw(plotIn(section, "precision"), networks.map(trace), {
      xaxis: axis("Recall (%)", { range: [0, 100] }), yaxis: axis("Precision (%)", { range: [0, 102] }),
      showlegend: true, legend: { x: 0.02, y: 0.02, yanchor: "bottom" },
    });
  choice.onchange();
};
