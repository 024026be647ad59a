// Every network or run: sorted, filtered, and shown a page at a time.

const PAGE = 20;
const NAME_COLUMN = { key: "label", title: "Network", show: (row) => networkLink(row.id, row.label) };
const NETWORK_COLUMNS = [
  NAME_COLUMN,
  { key: "standing", title: "Standing", show: (row) => badge(row.status === "complete" ? row.standing : row.status) },
  { key: "role", title: "Role", show: (row) => [`${row.role} `, row.on_front && badge("front")] },
  { key: "runs", title: "Runs", number: true },
  { key: "estimate", title: "Estimate", number: true, show: (row) => fixed(row.estimate) },
  { key: "accuracy", title: "Validation", number: true, show: (row) => spread(row.accuracy, row.deviation) },
  { key: "test_accuracy", title: "Test", number: true, show: (row) => spread(row.test_accuracy, row.test_deviation) },
  { key: "params", title: "Parameters", number: true, show: (row) => amount(row.params) },
  { key: "macs", title: "MACs", number: true, show: (row) => amount(row.macs) },
  { key: "latency", title: "Latency (ms)", number: true, show: (row) => fixed(row.latency) },
  { key: "efficiency", title: "E", number: true, show: (row) => fixed(row.efficiency, 1) },
  { key: "gain", title: "Gain", number: true, show: (row) => [signed(row.gain), element("small", {}, span(row.gain_low, row.gain_high))] },
];
const ONLY_FOR_THE_PAGE = ["label", "words", "score", "low", "high", "e", "attention", "backbone", "command", "curve"];

/** Gaps come last in either direction. */
const byColumn = (key, sign) => (a, b) => (a[key] == null) - (b[key] == null) || sign * (a[key] > b[key] ? 1 : a[key] < b[key] ? -1 : 0);

panels.table = (section, study) => {
  const ranked = [...study.networks].sort((a, b) => b.recommended - a.recommended || byColumn("score", -1)(a, b));
  const sources = { networks: [NETWORK_COLUMNS, ranked], runs: [[NAME_COLUMN, ...RUN_COLUMNS], study.runs] };
  const filter = section.querySelector("input");
  const [previous, next] = section.querySelectorAll("[data-turn]");
  let source, columns, every, rows, order, start;

  function heading({ key, title, number }) {
    const sort = () => {
      order = { key, sign: order?.key === key ? -order.sign : number ? -1 : 1 };
      arrange();
      section.querySelector(`[data-sort="${key}"]`).focus();
    };
    return button([title, order?.key === key && (order.sign > 0 ? " ▲" : " ▼")], sort, { "data-sort": key });
  }

  function markRows() {
    section.querySelectorAll("tbody tr").forEach((line, index) => {
      line.classList.toggle("recommended", rows[start + index].id === study.recommended);
      line.setAttribute("aria-current", rows[start + index].id === study.selected.id);
    });
  }

  function turnTo(first) {
    start = first;
    const page = rows.slice(start, start + PAGE);
    const within = Object.keys(study.limits).length ? " within your limits" : "";
    part(section, "rows").replaceChildren(table(columns, page, every, heading));
    part(section, "range").textContent = page.length ? `${start + 1}–${start + page.length} of ${rows.length}${within}` : `Nothing matches${within}.`;
    [previous.disabled, next.disabled] = [start === 0, start + PAGE >= rows.length];
    markRows();
  }

  function arrange() {
    rows = filtered(every, filter.value).filter((row) => study.admits(study.byId.get(row.id)));
    if (order) rows.sort(byColumn(order.key, order.sign));
    turnTo(0);
  }

  filter.oninput = arrange;
  study.addEventListener("limit", arrange);
  study.addEventListener("select", markRows);
  for (const turn of [previous, next]) turn.onclick = () => turnTo(start + PAGE * turn.dataset.turn);
  part(section, "save").onclick = () => {
    const keys = Object.keys(every[0]).filter((key) => !ONLY_FOR_THE_PAGE.includes(key));
    download(`${source}.csv`, "text/csv", asCsv(keys, rows, study.notText));
  };
  makeSwitch(section.querySelector(".switch"), [["networks", "Networks"], ["runs", "Runs"]], "networks", (chosen) => {
    [source, order, [columns, every]] = [chosen, null, sources[chosen]];
    arrange();
  });
};
