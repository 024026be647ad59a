// Each detector's precision against recall, for one class or on average.

panels.detections = (section, study) => {
  const [choice, colours] = [section.querySelector("select"), Object.values(COLOURS)];
  const recalls = [...Array(101).keys()];

  function series(node, index) {
    const curves = JSON.parse(node.dataset.curves).filter(({ label }) => choice.value === "" || label === Number(choice.value));
    const [dash, glyph] = [["solid", "━"], ["dash", "╌"], ["dot", "┈"], ["dashdot", "─·"]][index % 4];
    const colour = colours[index % colours.length];
    const y = recalls.map((recall) => curves.reduce((sum, { precision }) => sum + precision[recall], 0) / curves.length);
    const trace = { type: "scatter", mode: "lines", x: recalls, y, hoverinfo: "x+y", line: { color: colour, dash } };
    return { label: `${index + 1}. ${node.textContent}`, glyph, colour, traces: [trace] };
  }

  const plot = new Plot(plotIn(section, "precision"), () => ({
    title: `${study.title}: precision against recall. ${choice.selectedOptions[0].text}`,
    series: [...section.querySelectorAll("[data-curves]")].map(series),
    layout: { xaxis: axis("Recall (%)", { range: [0, 100] }), yaxis: axis("Precision (%)", { range: [0, 102] }) },
  }));
  choice.onchange = () => plot.reset();
  plot.draw();
};
