// One confirmed network against another.

const VERDICTS = {
  better: (network, other) => `${network} is better than ${other}`,
  worse: (network, other) => `${network} is worse than ${other}`,
  equivalent: (network, other) => `${network} and ${other} differ by too little to matter`,
  inconclusive: (network, other) => `This study cannot tell ${network} from ${other}`,
};

panels.pairs = (section, study) => {
  const choices = [part(section, "network"), part(section, "against")];
  // The reader's own candidates first, since they are what most readers come to compare.
  const rank = (network) => (network.name ? 0 : network.recommended ? 1 : 2);
  const ids = new Set(study.pairs.flatMap((pair) => [pair.id, pair.against_id]));
  const networks = [...ids].map((id) => study.byId.get(id)).sort((a, b) => rank(a) - rank(b));

  function verdict() {
    const [network, other] = choices.map((choice) => study.byId.get(choice.value));
    const pair = study.pairs.find(({ id, against_id }) => id === network.id && against_id === other.id);
    if (network === other) return "Choose two different networks.";
    if (!pair) return "These two have fewer than two usable seeds in common, so they cannot be compared.";
    const figures = `The difference in ${study.metric} is ${gainOf(pair)} points, over ${pair.seeds} paired seeds.`;
    return `${VERDICTS[pair.verdict](`“${network.label}”`, `“${other.label}”`)}. ${figures}`;
  }

  choices.forEach((choice, index) => {
    choice.append(...networks.map(({ id, label }) => element("option", { value: id }, label)));
    choice.selectedIndex = index;
    choice.onchange = () => (part(section, "verdict").textContent = verdict());
  });
  choices[0].onchange();
  part(section, "save").onclick = () => download("pairs.csv", "text/csv", asCsv(Object.keys(study.pairs[0]), study.pairs, study.notText));
};
