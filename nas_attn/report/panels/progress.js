// Hypervolume against compute.

panels.progress = (section, { title, progress: { seconds, share } }) => {
  if (seconds.length < 3) return;
  part(section, "hypervolume").hidden = false;
  const [size, unit] = seconds.at(-1) > 6000 ? [3600, "hours"] : seconds.at(-1) > 100 ? [60, "minutes"] : [1, "seconds"];
  const trace = {
    type: "scatter", mode: "lines", x: seconds.map((each) => each / size), y: share, hoverinfo: "x+y",
    line: { color: COLOURS.blue, shape: "hv" }, fill: "tozeroy", fillcolor: "#0072b214",
  };
  const layout = {
    xaxis: axis(`Summed training time (${unit})`, { range: [0, seconds.at(-1) / size] }),
    yaxis: axis("Hypervolume (%)", { range: [0, 104] }),
  };
  new Plot(plotIn(section, "hypervolume"), () => ({ title: `${title}: growth of the front`, series: [{ traces: [trace] }], layout })).draw();
};
