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

function prepare(data, article) {
  const study = { ...data, article, networks: rowsOf(data.networks), runs: rowsOf(data.runs), onSelect: [] };
  study.byId = new Map(study.networks.map((network) => [network.id, network]));
  for (const network of study.networks) network.e = network.score == null ? null : network.score / (network.params / 1e6);
  for (const run of study.runs) run.architecture = study.byId.get(run.id)?.architecture;
  study.select = (id, scroll) => {
    if (!study.byId.has(id)) return;
    for (const listener of study.onSelect) listener(study.byId.get(id));
    article.querySelector('[data-panel="network"]').scrollIntoView({ block: scroll });
  };
  article.addEventListener("click", (event) => study.select(event.target.closest("[data-network]")?.dataset.network, "start"));
  return study;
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
  const articles = document.querySelectorAll("article");
  const studies = data.map((each, index) => prepare(each, articles[index]));
  const tabs = [...document.querySelectorAll("nav.studies button")];
  const open = (index) => (tabs.length && press(tabs[index]), show(studies[index], studies));
  tabs.forEach((tab, index) => (tab.onclick = () => open(index)));
  if (tabs.length) drawComparison(document.getElementById("comparison"), studies, open);
  return open(0);
});
