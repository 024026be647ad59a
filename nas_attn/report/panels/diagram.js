// A backbone's outline, with each attention module at its site.

function moduleChip(name, { type, ...knobs }, caption) {
  const settings = Object.entries(knobs).map(([knob, value]) => element("small", {}, `${knob} ${[value].flat().join("/")}`));
  return element("span", { class: "module", title: name }, element("strong", {}, String(type)), settings, caption && element("small", {}, caption));
}

function diagram(outline, attention) {
  const unplaced = new Map(Object.entries(attention));
  const step = ({ layers, site, caption }) => {
    if (site && !unplaced.has(site)) return null;
    if (layers) return element("span", { class: "layers" }, layers);
    const chip = moduleChip(site, unplaced.get(site), caption);
    unplaced.delete(site);
    return chip;
  };
  const block = ({ title, steps }) => element("div", { class: "block" }, element("small", {}, title), steps.map(step));
  const box = (title, shape, content) =>
    element("li", {}, element("p", {}, element("strong", {}, title), element("small", {}, shape)), element("div", { class: "blocks" }, content));
  const boxes = outline.map(({ title, shape, blocks, steps }) => box(title, shape, [...blocks.map(block), ...steps.map(step)]));
  const elsewhere = [...unplaced].map(([name, spec]) => moduleChip(name, spec, `at ${name}`));
  return [...boxes, box("head", "", []), ...(elsewhere.length ? [box("at named modules", "", elsewhere)] : [])];
}
