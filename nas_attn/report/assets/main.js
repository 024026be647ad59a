// Unpacking the data, and showing one study at a time.

async function unpack() {
  const text = atob(document.getElementById("data").textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function rowsOf(columns) {
  const entries = Object.entries(columns);
  return entries[0][1].map((_, index) => {
    const row = {};
    for (const [key, values] of entries) row[key] = values[index];
    return row;
  });
}

/** A study's data, and what the reader has chosen in it. Panels hear of that through "select" and "limit" events. */
class Study extends EventTarget {
  limits = {};

  constructor(data, article) {
    super();
    Object.assign(this, data, { article, networks: rowsOf(data.networks), runs: rowsOf(data.runs) });
    this.byId = new Map(this.networks.map((network) => [network.id, network]));
    for (const network of this.networks) network.label = network.name ?? network.architecture;
    for (const run of this.runs) {
      const { label, name, architecture } = this.byId.get(run.id);
      Object.assign(run, { label, name, architecture });
    }
    this.pick = this.byId.get(this.recommended);
    this.selected = this.pick ?? this.networks[0];
    article.addEventListener("click", (event) => {
      const network = this.byId.get(event.target.closest("[data-network]")?.dataset.network);
      if (network) this.reveal(network);
    });
  }

  select(network) {
    this.selected = network;
    this.dispatchEvent(new Event("select"));
  }

  reveal(network) {
    this.select(network);
    const panel = this.article.querySelector('[data-panel="network"]');
    panel.scrollIntoView();
    panel.focus({ preventScroll: true });
  }

  limit(limits) {
    this.limits = limits;
    this.dispatchEvent(new Event("limit"));
  }

  /** A cost that was not measured is not known to be within its limit. */
  admits(network) {
    return Object.entries(this.limits).every(([cost, limit]) => network[cost] != null && network[cost] <= limit);
  }
}

async function show(study, studies) {
  for (const each of studies) each.article.hidden = each !== study;
  if (study.drawn) return study.drawn.then(() => dispatchEvent(new Event("resize")));
  study.drawn = drawPanels(study);
  return study.drawn;
}

async function drawPanels(study) {
  for (const section of study.article.querySelectorAll("[data-panel]")) {
    panels[section.dataset.panel]?.(section, study);
    await new Promise((resume) => setTimeout(resume)); // the page stays responsive, and fills from the top
  }
  study.article.dataset.ready = "";
}

unpack().then((data) => {
  // Not every browser lets a keyboard scroll a box that holds no control.
  for (const box of document.querySelectorAll(".scroll")) box.tabIndex = 0;
  const articles = document.querySelectorAll("article");
  const studies = data.map((each, index) => new Study(each, articles[index]));
  const tabs = [...document.querySelectorAll("nav.studies button")];
  const open = (index) => (tabs.length && press(tabs[index]), show(studies[index], studies));
  tabs.forEach((tab, index) => (tab.onclick = () => open(index)));
  if (tabs.length) drawComparison(document.getElementById("comparison"), studies, open);
  return open(0);
});
