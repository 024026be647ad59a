// Building elements and formatting figures. A study's text only ever becomes a text node.
"use strict";

/** By panel name: a function of the panel's section and its study, called when that study is first shown. */
const panels = {};

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const part = (section, name) => section.querySelector(`[data-part="${name}"]`);
const badge = (word) => element("span", { class: "tag", "data-tone": word }, String(word).replaceAll("_", " "));
const networkLink = (id, label) => element("button", { class: "link", "data-network": id }, label);
const button = (content, onclick, attributes = {}) => Object.assign(element("button", attributes, content), { onclick });

function press(pressed) {
  for (const each of pressed.parentNode.children) each.setAttribute("aria-pressed", each === pressed);
}

/** Fill `container` with a button for each [value, label], and choose `first`. */
function makeSwitch(container, choices, first, onChoice) {
  const buttons = choices.map(([value, label]) => button(label, (event) => (press(event.currentTarget), onChoice(value))));
  container.replaceChildren(...buttons);
  buttons[Math.max(choices.findIndex(([value]) => value === first), 0)]?.click();
}

const fixed = (number, digits = 2) => (number == null ? "" : Number(number).toFixed(digits).replace("-", "−"));
const signed = (number) => (number >= 0 ? "+" : "") + fixed(number);
const spread = (mean, deviation) => fixed(mean) + (deviation == null ? "" : ` ±\u00a0${fixed(deviation)}`);
const span = (low, high) => `${signed(low)} to ${signed(high)}`;
const gainOf = (row) => `${signed(row.gain)} (${span(row.gain_low, row.gain_high)})`;

function amount(number) {
  const [size, unit] = [[1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([size]) => number >= size) ?? [1, ""];
  return Number((number / size).toPrecision(4)) + unit;
}

/** A column is {key, title, number?, show?}. Columns that are empty in all of `every` are left out. */
function table(columns, rows, every = rows, heading = (column) => column.title) {
  const used = columns.filter(({ key }) => every.some((row) => row[key] != null));
  const kind = (column) => ({ class: column.number ? "number" : column.key });
  const content = (column, row) => (row[column.key] == null ? "" : (column.show?.(row) ?? String(row[column.key])));
  const line = (row) => element("tr", {}, used.map((column) => element("td", kind(column), content(column, row))));
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, used.map((column) => element("th", kind(column), heading(column))))),
    element("tbody", {}, rows.map(line)),
  );
}

const RUN_COLUMNS = [
  { key: "run", title: "Run", number: true },
  { key: "phase", title: "Phase" },
  { key: "status", title: "Status", show: (run) => badge(run.status) },
  { key: "accuracy", title: "Validation", number: true, show: (run) => fixed(run.accuracy) },
  { key: "test_accuracy", title: "Test", number: true, show: (run) => fixed(run.test_accuracy) },
  { key: "seconds", title: "Seconds", number: true, show: (run) => fixed(run.seconds, 1) },
  { key: "seed", title: "Seed", number: true },
  { key: "device", title: "Device" },
  { key: "error", title: "Cause" },
];
