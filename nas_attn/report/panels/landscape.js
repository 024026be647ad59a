// Loss and error surfaces, a network beside its plain backbone on one colour scale.

function describeSurfaces(study, { steps, ids }, { name, title, grids, low, high }) {
  const range = [steps[0], steps.at(-1)];
  const layout = {
    margin: { l: 52, r: 12, t: 28, b: 44 },
    grid: { rows: 1, columns: ids.length, xgap: 0.18 },
    yaxis: axis("Direction 2", { range, showgrid: false }),
    coloraxis: { colorscale: "Viridis", cmin: low, cmax: high, colorbar: { title: { text: title, side: "right" }, thickness: 10, tickformat: ".2~r", outlinewidth: 0 } },
  };
  const series = grids.map((z, index) => {
    const suffix = index ? index + 1 : "";
    layout[`xaxis${suffix}`] = axis("Direction 1", { ...(index ? { matches: "x" } : { range }), showgrid: false, nticks: 4, tickangle: 0 });
    const trace = {
      type: "contour", x: steps, y: steps, z, xaxis: `x${suffix}`, coloraxis: "coloraxis", hoverinfo: "x+y+z", connectgaps: false,
      autocontour: false, contours: { start: low, end: high, size: (high - low) / 16 }, line: { width: 0.3, color: "#fff" },
    };
    const heading = { text: `${index + 1}: ${name}`, xref: `x${suffix} domain`, x: 0.5, yref: "paper", y: 1, yanchor: "bottom", showarrow: false };
    return { traces: [trace], annotations: [heading] };
  });
  const key = ids.map((id, index) => `${index + 1}: ${study.byId.get(id).label}`).join(". ");
  return { title: `${study.title}: ${title}. ${key}`, series, layout };
}

panels.landscape = (section, study) => {
  section.querySelectorAll('[data-part="surfaces"]').forEach((container, index) => {
    const landscape = study.landscapes[index];
    for (const scale of landscape.scales) {
      const node = element("div", { class: "plot surfaces", "data-plot": "landscape" });
      container.append(element("div", {}, node));
      new Plot(node, () => describeSurfaces(study, landscape, scale)).draw();
    }
  });
};
