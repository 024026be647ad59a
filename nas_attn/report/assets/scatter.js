// Plots whose points are networks, which can be chosen with a pointer or the arrow keys.

const LEAST_REACH = 9;

/** The feasible networks that no other beats in both score and this cost, cheapest first. */
function frontOf(networks, cost) {
  const eligible = networks.filter((each) => each.feasible && each.score != null && each[cost] != null);
  const front = [];
  for (const each of eligible.sort((a, b) => a[cost] - b[cost] || b.score - a.score)) {
    if (!front.length || each.score > front.at(-1).score) front.push(each);
  }
  return front;
}

const points = (networks, x, marker, more = {}) => ({
  type: "scatter", mode: "markers", marker, hoverinfo: "skip",
  x: networks.map((each) => each[x]), y: networks.map((each) => each.score), customdata: networks.map((each) => each.id),
  ...more,
});

/**
 * The description also gives `x`, the networks' key on its logarithmic axis, and may give their `diameter`.
 * A series lists its `networks`, its `callouts` as [point, text], and as `named` those that a saved figure must name.
 * Plotly's own hit test lets a large bubble take the clicks on the small ones in it.
 */
class NetworkPlot extends Plot {
  tip = element("div", { class: "tip", hidden: "" });

  constructor(node, describe, onChoice, legend) {
    super(node, describe, legend);
    this.onChoice = onChoice;
    this.tools.prepend(button("Zoom in", () => this.zoomIn()));
    node.after(this.tip);
    node.tabIndex = 0;
    node.addEventListener("keydown", (event) => this.onKey(event));
    node.addEventListener("pointermove", (event) => this.point(this.under(event)[0]));
    node.addEventListener("pointerdown", (event) => this.onPress(event));
    for (const name of ["pointerleave", "blur"]) node.addEventListener(name, () => this.point(null));
  }

  /** Each visible network, with its place in the window. */
  get marks() {
    const [area, { x, y }] = [this.node.querySelector(".nsewdrag").getBoundingClientRect(), this.ranges];
    const share = (value, [low, high]) => (value - low) / (high - low);
    return [...new Set(this.visible.flatMap(({ networks }) => networks ?? []))]
      .map((network) => [network, share(Math.log10(network[this.figure.x]), x), share(network.score, y)])
      .filter(([, across, up]) => across >= 0 && across <= 1 && up >= 0 && up <= 1)
      .map(([network, across, up]) => ({ network, x: area.left + across * area.width, y: area.bottom - up * area.height }));
  }

  /** The marks that cover the pointer, first the one whose middle is nearest for its size. */
  under({ clientX, clientY }) {
    const radius = (network) => Math.max((this.figure.diameter?.(network) ?? 0) / 2, LEAST_REACH);
    return this.marks
      .map((mark) => ({ ...mark, distance: Math.hypot(mark.x - clientX, mark.y - clientY) / radius(mark.network) }))
      .filter(({ distance }) => distance <= 1)
      .sort((a, b) => a.distance - b.distance);
  }

  onPress(press) {
    const release = (event) => {
      if (event.type === "pointercancel" || Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 4) return;
      // Networks at one place take turns.
      const stack = this.under(press).filter((mark, _, [first]) => Math.hypot(mark.x - first.x, mark.y - first.y) < 1.5);
      const next = stack[(stack.findIndex(({ network }) => network === this.current) + 1) % stack.length];
      if (next) setTimeout(() => this.choose(next.network));
    };
    const once = new AbortController();
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, (event) => (once.abort(), release(event)), { signal: once.signal });
    }
  }

  onKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const marks = step ? this.marks.sort((a, b) => a.x - b.x || b.y - a.y) : [];
    if (!marks.length) return;
    event.preventDefault();
    const mark = marks.at((marks.findIndex(({ network }) => network === this.current) + step) % marks.length);
    this.choose(mark.network);
    this.point(mark);
  }

  choose(network) {
    this.current = network;
    this.onChoice(network);
  }

  point(mark) {
    this.tip.hidden = !mark;
    if (!mark) return;
    const { label, score, params, e, standing } = mark.network;
    const facts = `${fixed(score)}% · ${amount(params)} parameters · E ${fixed(e, 1)} · ${standing}`;
    this.tip.replaceChildren(element("strong", {}, label), element("div", {}, facts));
    const left = Math.max(Math.min(mark.x + 12, innerWidth - this.tip.offsetWidth - 20), 4);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${mark.y + 14}px` });
  }

  /** To half of each range, around the chosen network if it is on show. */
  zoomIn() {
    const { x, y } = this.ranges;
    const chosen = this.marks.find(({ network }) => network === this.current)?.network;
    const half = ([low, high], centre = (low + high) / 2) => [centre - (high - low) / 4, centre + (high - low) / 4];
    this.zoomTo({ x: half(x, chosen && Math.log10(chosen[this.figure.x])), y: half(y, chosen?.score) });
  }

  /** A saved figure cannot be clicked, so it numbers the points whose names are too long to stand beside them. */
  forPlotly(isSaved) {
    const figure = super.forPlotly();
    const all = (key) => this.visible.flatMap((series) => series[key] ?? []);
    const callouts = all("callouts").reverse(); // the series on top chooses its place first
    const isCalled = (network) => callouts.some(([point, text]) => point === network && text.includes(network.label));
    const numbered = isSaved ? [...new Set(all("named"))].filter((network) => !isCalled(network)) : [];
    const place = (point) => ({ x: Math.log10(point[this.figure.x]), y: point.score });
    const size = isSaved ? SAVED_PLOT : { width: this.node.clientWidth - 70, height: this.node.clientHeight - 55 };
    const labels = [...callouts, ...numbered.map((network, index) => [network, index + 1])].map(([point, text]) => {
      return { ...place(point), text: wrapped(text, size.width < 400 ? 14 : 24), font: { size: 11, weight: point.recommended ? 700 : 400 } };
    });
    const ranges = { x: figure.layout.xaxis.range, y: figure.layout.yaxis.range };
    if (labels.length) figure.layout.annotations.push(...placed(labels, all("networks").map(place), ranges, size));
    return { ...figure, key: numbered.map(({ label }, index) => `${index + 1}: ${label}`) };
  }
}
