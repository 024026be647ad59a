// A backbone as stages of blocks, with each attention module at its site.

function moduleChip(name, { type, ...knobs }, caption) {
  const settings = Object.entries(knobs).map(([knob, value]) => element("small", {}, `${knob} ${[value].flat().join("/")}`));
  return element("span", { class: "module", title: name }, element("strong", {}, String(type)), settings, caption && element("small", {}, caption));
}

function blockSteps(sites, chip) {
  const at = (position) => sites.find((site) => site.position === position);
  const layers = (text) => element("span", { class: "layers" }, text);
  return [
    ...(chip(at("mid")) ? [layers("layers"), chip(at("mid"))] : []),
    layers("layers"),
    chip(at("replace"), "for the 3×3"),
    chip(at("pre_add")),
    at("pre_add") && layers("+ skip"),
    chip(at("after")),
  ];
}

function diagram(sites, attention) {
  const placed = new Map(Object.entries(attention));
  const chip = (site, caption) => site && placed.has(site.name) && moduleChip(site.name, placed.get(site.name), caption);
  const box = (title, shape, ...content) => element("li", {}, element("p", {}, element("strong", {}, title), element("small", {}, shape)), ...content);
  const boxes = [...new Set(sites.map((site) => site.stage))].map((stage) => {
    const own = sites.filter((site) => site.stage === stage);
    const inBlocks = own.filter((site) => site.block != null && site.position !== "stage_end");
    const blocks = [...new Set(inBlocks.map((site) => site.block))].map((block) =>
      element("div", { class: "block" }, element("small", {}, `block ${block}`), blockSteps(inBlocks.filter((site) => site.block === block), chip)),
    );
    const rest = own.filter((site) => !inBlocks.includes(site)).map((site) => chip(site, `at ${site.name}`));
    const last = own.find((site) => site.position === "stage_end") ?? own[0];
    const title = typeof stage === "number" ? `stage ${stage}` : String(stage);
    return box(title, [last.channels, last.size].flat().join("×"), element("div", { class: "blocks" }, blocks, rest));
  });
  const elsewhere = [...placed].filter(([name]) => !sites.some((site) => site.name === name));
  const chips = elsewhere.map(([name, spec]) => moduleChip(name, spec, `at ${name}`));
  return [...boxes, box("head", ""), ...(chips.length ? [box("at named modules", "", element("div", { class: "blocks" }, chips))] : [])];
}
