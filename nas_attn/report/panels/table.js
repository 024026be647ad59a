// Every network or run: sorted, filtered, and shown a page at a time.

const PAGE = 20;
const NAME_COLUMN = { key: "architecture", title: "Network", show: (row) => networkLink(row.id, row.architecture) };
const NETWORK_COLUMNS = [
  NAME_COLUMN,
  { key: "role", title: "Role", show: (row) => [`${row.role} `, row.recommended && badge("recommended"), row.on_front && badge("front"), row.status !== "complete" && badge(row.status)] },
  { key: "runs", title: "Runs", number: true },
  { key: "estimate", title: "Estimate", number: true, show: (row) => fixed(row.estimate) },
  { key: "accuracy", title: "Validation", number: true, show: (row) => spread(row.accuracy, row.deviation) },
  { key: "test_accuracy", title: "Test", number: true, show: (row) => spread(row.test_accuracy, row.test_deviation) },
  { key: "params", title: "Parameters", number: true, show: (row) => amount(row.params) },
  { key: "macs", title: "MACs", number: true, show: (row) => amount(row.macs) },
  { key: "latency", title: "Latency (ms)", number: true, show: (row) => fixed(row.latency) },
  { key: "efficiency", title: "E", number: true, show: (row) => fixed(row.efficiency, 1) },
  { key: "gain", title: "Gain", number: true, show: (row) => element("span", { title: gainOf(row) }, signed(row.gain)) },
  { key: "verdict", title: "Verdict", show: (row) => badge(row.verdict) },
];

const searchText = (row) =>
  [row.id, row.architecture, row.role, row.phase, row.status, row.verdict, row.error, row.on_front ? "front" : "", row.recommended ? "recommended" : ""].join(" ").toLowerCase();

/** Gaps come last in either direction. */
const byColumn = (key, sign) => (a, b) => (a[key] == null) - (b[key] == null) || sign * (a[key] > b[key] ? 1 : a[key] < b[key] ? -1 : 0);

panels.table = (section, study) => {
  const sources = { networks: [NETWORK_COLUMNS, study.networks], runs: [[NAME_COLUMN, ...RUN_COLUMNS], study.runs] };
  const filter = section.querySelector("input");
  const [previous, next] = section.querySelectorAll("[data-turn]");
  let columns, every, rows, order, start;

  function heading({ key, title, number }) {
    const button = element("button", { "data-sort": key }, title, order?.key === key && (order.sign > 0 ? " ▲" : " ▼"));
    button.onclick = () => {
      order = { key, sign: order?.key === key ? -order.sign : number ? -1 : 1 };
      arrange();
      section.querySelector(`[data-sort="${key}"]`).focus();
    };
    return button;
  }

  function turnTo(first) {
    start = first;
    const page = rows.slice(start, start + PAGE);
    part(section, "rows").replaceChildren(table(columns, page, every, heading));
    part(section, "range").textContent = page.length ? `${start + 1}–${start + page.length} of ${rows.length}` : "Nothing matches.";
    [previous.disabled, next.disabled] = [start === 0, start + PAGE >= rows.length];
  }

  function arrange() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows = every.filter((row) => words.every((word) => (row.text ??= searchText(row)).includes(word)));
    if (order) rows.sort(byColumn(order.key, order.sign));
    turnTo(0);
  }

  filter.oninput = arrange;
  for (const button of [previous, next]) button.onclick = () => turnTo(start + PAGE * button.dataset.turn);
  makeSwitch(section.querySelector("header .switch"), [["networks", "Networks"], ["runs", "Runs"]], "networks", (source) => {
    [columns, every] = sources[source];
    order = null;
    arrange();
  });
};
