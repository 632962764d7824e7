// The verdict and the tables that need no link's figures.
"use strict";
const byId = id => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const ROWS_AT_FIRST = 256;

function add(parent, tag, text = "", className = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text, className });
}

function draw(parent, tag, attributes, text = "") {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return Object.assign(shape, { textContent: text });
}

function addRow(table, cells, isBad = false) {
  const row = add(byId(table), "tr", "", isBad ? "bad" : "");
  for (const text of cells) add(row, "td", text === 0 ? "0" : text || "–");
}

// A long table takes seconds to lay out, so it shows the rest only when asked.
function fillTable(table, items, addItem) {
  const button = byId(`all-${table}`);
  const fill = count => {
    byId(table).replaceChildren();
    items.slice(0, count).forEach(addItem);
    button.hidden = count >= items.length;
  };
  button.textContent = `These are the first ${ROWS_AT_FIRST} of ${items.length.toLocaleString("en")}. Show all`;
  button.onclick = () => fill(items.length);
  fill(ROWS_AT_FIRST);
}

const rounded = value => Number(value.toPrecision(3));
const rate = kbit => kbit < 999.5 ? `${rounded(kbit)} kbit/s` : kbit < 999.5e3 ? `${rounded(kbit / 1e3)} Mbit/s` : `${rounded(kbit / 1e6)} Gbit/s`;
const more = (all, shown) => `and ${(all - shown).toLocaleString("en")} more, which the JSON has`;

function portState({ faults, badLinks, untestedLinks, rate }) {
  const links = (count, state) => count ? [`${count} link${count === 1 ? "" : "s"} ${state}`] : [];
  return faults || [...links(badLinks, "bad"), ...links(untestedLinks, "not tested")].join(", ") || (rate ? "good" : "not timed");
}

Object.assign(byId("verdict"), { textContent: facts.verdict, className: facts.result });
document.title = `RDMA mesh: ${facts.verdict}`;
byId("blame").hidden = !facts.suspects.length;
for (const cells of facts.suspects) addRow("suspects", cells);
if (facts.allSuspects > facts.suspects.length) add(byId("blame"), "p", more(facts.allSuspects, facts.suspects.length));
for (const [name, text] of facts.about) {
  add(byId("about"), "dt", name);
  add(byId("about"), "dd", text);
}
for (const list of ["proof", "notes"]) facts[list].forEach(text => add(byId(list), "li", text));
byId("noted").hidden = !facts.notes.length;

const faultyFirst = [...facts.ports].sort((one, other) => !one.faults - !other.faults || one.host - other.host);
fillTable("ports", faultyFirst, port => {
  const { host, device, rail, rate, plug, guid, firmware, serial, counters } = port;
  addRow("ports", [facts.hosts[host], device, rail, portState(port), rate, plug, guid, firmware, serial, counters], port.faults);
});
