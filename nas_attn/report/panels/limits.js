// The reader's own limits on cost, and the best network within them.

const COUNT_UNITS = { "": 1, k: 1e3, m: 1e6, g: 1e9, b: 1e9 };
const TIME_UNITS = { "": 1, us: 1e-3, ms: 1, s: 1e3 };
const limitExample = (cost) => (cost === "latency" ? "5ms or 1.1x" : "300k, 2M or 0.5x");

/** As in a study's constraints, where `x` is a multiple of the model as given. NaN if it cannot be read. */
function readLimit(text, cost, given) {
  const [, number, unit] = text.toLowerCase().replace(/[,_](?=\d{3}(?!\d))/g, "").match(/^(\d+\.?\d*|\.\d+)\s*([a-z]*)$/) ?? [];
  const units = { ...(cost === "latency" ? TIME_UNITS : COUNT_UNITS), x: given?.[cost] };
  // Rounded, or else 1.001k would fall just short of 1001.
  return Number((number * units[unit]).toPrecision(12)) || NaN;
}

function bestWithin(study) {
  const within = study.networks.filter((each) => each.score != null && each.feasible && study.admits(each));
  if (!within.length) return [element("p", {}, "No network with a score meets these limits and the study's constraints.")];
  within.sort((a, b) => b.score - a.score || a.params - b.params);
  const [best, proven] = [within[0], within.find((each) => each.recommended) ?? within.find((each) => each.win)];
  const lines = [[`Highest score of the ${within.length.toLocaleString("en")} within these limits: `, ...inBrief(best, study)]];
  if (proven && proven !== best) lines.push(["The safer choice within them: ", ...inBrief(proven, study)]);
  return lines.map((line) => element("p", {}, line));
}

function offerLimits(section, study, costs) {
  const fields = costs.map(([cost, title]) => {
    return { cost, title, input: element("input", { "data-limit": cost, placeholder: limitExample(cost), autocomplete: "off" }) };
  });

  function apply() {
    const [limits, complaints] = [{}, []];
    for (const { cost, title, input } of fields) {
      const text = input.value.trim();
      const limit = readLimit(text, cost, study.byId.get(study.given));
      if (limit) limits[cost] = limit;
      else if (text) complaints.push(element("p", {}, `${title}: “${text}” cannot be read, so it is ignored. Write it like ${limitExample(cost)}.`));
      input.setAttribute("aria-invalid", Boolean(text && !limit));
    }
    study.limit(limits);
    part(section, "within").replaceChildren(...complaints, ...(Object.keys(limits).length ? bestWithin(study) : []));
  }

  part(section, "limits").append(...fields.map(({ title, input }) => element("label", {}, title, input)));
  part(section, "limits").addEventListener("input", apply);
}
