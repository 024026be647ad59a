// Which rows of a table a filter keeps.

const SHORTEST_BEGINNING = 4;

const wordsIn = (text) => text.toLowerCase().split(/[\s;,:()@'"]+/).filter(Boolean);

/** A setting such as `kernel=3` also counts as its two halves. */
function wordsOf(row) {
  const { id, name, architecture, role, standing, phase, status, verdict, error } = row;
  const words = wordsIn([id, name, architecture, role, standing, phase, status, verdict, error, row.on_front ? "front" : ""].join(" "));
  return new Set([...words, ...words.flatMap((word) => word.split("="))]);
}

/** Words match whole, so `se` finds neither "search" nor "ese". A longer one that no row has may begin a word or an id. */
function filtered(rows, text) {
  const words = (row) => (row.words ??= wordsOf(row));
  const tests = wordsIn(text).map((wanted) => {
    const has = (row) => words(row).has(wanted);
    if (wanted.length < SHORTEST_BEGINNING || rows.some(has)) return has;
    return (row) => [...words(row)].some((word) => word.startsWith(wanted));
  });
  return rows.filter((row) => tests.every((test) => test(row)));
}
