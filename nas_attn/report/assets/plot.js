// A plot with a legend that toggles and buttons that a keyboard can reach.

const plotIn = (section, name) => section.querySelector(`[data-plot="${name}"]`);

/** One button for each labelled series of its plots. */
class Legend {
  node = element("div", { class: "legend", role: "group", "aria-label": "Series" });
  hidden = new Set();
  plots = [];

  update() {
    const series = this.plots.flatMap((plot) => plot.figure?.series ?? []).filter(({ label }) => label);
    this.node.replaceChildren(...[...new Map(series.map((each) => [each.label, each])).values()].map(this.entry, this));
  }

  entry({ label, glyph, colour }, index) {
    const mark = element("b", { style: `color: ${colour}`, "aria-hidden": true }, glyph);
    const toggle = () => {
      if (!this.hidden.delete(label)) this.hidden.add(label);
      for (const plot of this.plots) plot.draw();
      this.node.children[index].focus();
    };
    return button([mark, label], toggle, { "aria-pressed": !this.hidden.has(label) });
  }
}

/**
 * `describe(zoom)` gives {title, series, layout}, and a series is {traces, label?, glyph?, colour?, annotations?}.
 * The zoom is kept here, because Plotly would reset any axis to the range of the first one that it drew.
 */
class Plot {
  zoom = null;

  constructor(node, describe, legend) {
    Object.assign(this, { node, describe, legend: legend ?? new Legend() });
    this.legend.plots.push(this);
    this.tools = element("div", { class: "tools" }, button("Reset axes", () => this.reset()), button("Save SVG", () => this.save()));
    node.after(this.tools, ...(legend ? [] : [this.legend.node]));
  }

  get visible() {
    return this.figure.series.filter(({ label }) => !this.legend.hidden.has(label));
  }

  reset() {
    this.zoom = null;
    this.draw();
  }

  draw() {
    const isNew = !this.figure;
    this.figure = this.describe(this.zoom);
    const { data, layout } = this.forPlotly();
    Plotly.react(this.node, data, layout, { responsive: true, displayModeBar: false, showTips: false, doubleClick: false });
    this.node.setAttribute("role", "group");
    this.node.setAttribute("aria-label", this.figure.title);
    this.legend.update();
    if (!isNew) return;
    this.node.on("plotly_doubleclick", () => setTimeout(() => this.reset()));
    this.node.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.includes("range"))) this.zoomTo(this.ranges);
      else if (change.autosize) this.draw(); // ticks and labels depend on the width
    });
  }

  get ranges() {
    return { x: [...this.node.layout.xaxis.range], y: [...this.node.layout.yaxis.range] };
  }

  zoomTo(ranges) {
    this.zoom = ranges;
    this.draw();
  }

  forPlotly() {
    const { title, layout } = this.figure;
    const zoomed = (given, range) => ({ ...structuredClone(given), ...(range ? { range: [...range] } : { autorange: !given.range }) });
    const data = this.visible.flatMap(({ label, traces }) =>
      traces.map((trace, index) => ({ name: wrapped(label ?? "", 44), showlegend: Boolean(label) && index === 0, ...trace })),
    );
    const frame = {
      margin: { l: 52, r: 12, t: 8, b: 44 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#4a5563" },
      hoverlabel: { bgcolor: "#fff", bordercolor: COLOURS.grey, font: { color: "#1b2430" }, align: "left" },
      paper_bgcolor: "#0000", plot_bgcolor: "#0000", hovermode: "closest", showlegend: false,
      // On a touch screen, dragging has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      ...layout,
      xaxis: zoomed(layout.xaxis, this.zoom?.x), yaxis: zoomed(layout.yaxis, this.zoom?.y),
      annotations: this.visible.flatMap(({ annotations }) => annotations ?? []),
    };
    return { title, data, layout: frame };
  }

  async save() {
    download(`${this.node.dataset.plot}.svg`, "image/svg+xml", await asSvg(this.forPlotly(true)));
  }
}
