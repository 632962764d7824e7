// The heat maps, and the table of one host's links. grids.rs describes how the links are packed.
"use strict";
const { steps, states, rails, across } = JSON.parse(byId("grids").textContent);
const { hosts, ports } = facts;
// Beyond this many hosts, several share a cell, which shows their worst link.
const MOST_CELLS = 256;
const MOST_LABELS = 16;

const unpacked = word => Math.exp(word / steps);
const time = nanos => `${rounded(nanos / 1000)} µs`;
const shown = (word, format) => word ? format(unpacked(word)) : "–";
const portName = port => `${hosts[ports[port].host]} ${ports[port].device}`;
const faultsOf = state => facts.codes.filter((_, bit) => state.faults >> bit & 1).join(", ");
const stateOf = state => state.is_tested ? faultsOf(state) || "good" : `not tested${state.faults ? `: ${faultsOf(state)}` : ""}`;
const losses = ({ lost, sent }) => sent ? `${lost} of ${sent}` : "–";

function wordsOf(rail) {
  const text = atob(byId(`rail${rail}`).textContent);
  const words = new Uint16Array(text.length / 2);
  for (let at = 0; at < words.length; at++) words[at] = text.charCodeAt(2 * at) | text.charCodeAt(2 * at + 1) << 8;
  return words;
}

// A map has names along its axes, and `visit` calls back with each link's ports and words.
function mapOfRail({ name, first, leaves }, rail) {
  const words = wordsOf(rail);
  const leafName = leaf => facts.switches.nodes[leaf]?.name ?? "";
  const byLeaf = (one, other) => leafName(one.leaf).localeCompare(leafName(other.leaf), "en", { numeric: true }) || one.leaf - other.leaf;
  const members = leaves.map((leaf, at) => ({ leaf, ...ports[first + at], port: first + at })).sort(byLeaf);
  const places = new Uint16Array(ports.length);
  members.forEach((member, place) => { places[member.port] = place; });
  const visit = each => {
    let [row, column] = [0, 1];
    for (let at = 0; at < words.length; at += words[at] ? 4 : 2) {
      if (words[at]) each(first + row, first + column, words[at], words[at + 1], words[at + 2], words[at + 3]);
      column += words[at] ? 1 : words[at + 1];
      while (column >= leaves.length && row < leaves.length) column += 1 + ++row - leaves.length;
    }
  };
  return { name, members: members.map(member => ({ ...member, leafName: leafName(member.leaf) })), places, visit };
}

const maps = rails.map(mapOfRail);
if (across.length) {
  maps.push({
    name: "between rails",
    members: hosts.map((_, host) => ({ host, leafName: "" })),
    places: Uint16Array.from(ports, port => port.host),
    visit: each => across.forEach(([ends, words]) => each(...ends, ...words)),
  });
}

function colour(name) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return [1, 3, 5].map(at => parseInt(hex.substr(at, 2), 16));
}

// Finds the worst link of each cell. A rank orders them: bad, not tested, and then from slow to fast.
function worstLinks(map, byTime) {
  const [BAD, UNTESTED] = [2 ** 17, 2 ** 16];
  const each = Math.ceil(map.members.length / MOST_CELLS);
  const size = Math.ceil(map.members.length / each);
  const cells = Uint16Array.from(map.places, place => place / each);
  const rankOfState = Int32Array.from(states, state => !state.is_tested ? UNTESTED : state.faults ? BAD : 0);
  const ranks = new Int32Array(size * size).fill(-1);
  const links = new Uint32Array(5 * size * size);
  const counts = new Uint32Array(2 ** 16);
  const note = (from, to, state, out, rtt) => {
    const word = byTime ? rtt : out;
    const cell = cells[from] * size + cells[to];
    const rank = rankOfState[state] || (!word ? UNTESTED : byTime ? word : 2 ** 16 - word);
    counts[word]++;
    if (rank > ranks[cell]) {
      ranks[cell] = rank;
      links.set([from, to, state, out, rtt], 5 * cell);
    }
  };
  map.visit((near, far, state, there, back, rtt) => {
    note(near, far, state, there, rtt);
    note(far, near, state, back, rtt);
  });
  counts[0] = 0;
  let below = counts.reduce((sum, count) => sum + count) / 2;
  const median = counts.findIndex(count => (below -= count) < 0);
  const best = byTime ? counts.findIndex(Boolean) : counts.findLastIndex(Boolean);
  const kind = cell => ranks[cell] < 0 ? "paper" : ranks[cell] === BAD ? "bad" : ranks[cell] === UNTESTED ? "untested" : "";
  return { each, size, best, median, kind, link: cell => links.subarray(5 * cell, 5 * cell + 5) };
}

// A small map names each host. A large one names its leaves, or else the first host of each band.
function addAxis(parent, members, className) {
  const axis = add(parent, "div", "", `axis ${className}`);
  const byHost = members.length <= MOST_LABELS;
  const byLeaf = !byHost && members.some(member => member.leafName);
  const least = members.length / MOST_LABELS;
  let band = null;
  members.forEach((member, place) => {
    const isNewLeaf = member.leaf !== members[place - 1]?.leaf;
    if (!band || band.count >= least && (isNewLeaf || !byLeaf)) {
      const host = hosts[member.host];
      const text = byLeaf ? member.leafName || host : byHost && member.leafName && isNewLeaf ? `${member.leafName}: ${host}` : host;
      band = { label: Object.assign(add(axis, "span", text, byHost ? "" : "band"), { title: text }), count: 0 };
    }
    band.label.style.flexGrow = ++band.count;
    if (byHost && member.faults) band.label.classList.add("bad");
  });
}

function drawMap(map, byTime) {
  const grid = worstLinks(map, byTime);
  const { size, each } = grid;
  const palette = Object.fromEntries(["best", "worst", "bad", "untested", "paper"].map(name => [name, colour(name)]));
  const image = new ImageData(size, size);
  for (let cell = 0; cell < size * size; cell++) {
    const word = grid.link(cell)[byTime ? 4 : 3];
    const share = Math.max(0, 2 * unpacked(-Math.abs(word - grid.best)) - 1);
    const fixed = palette[grid.kind(cell)];
    for (let at = 0; at < 3; at++) image.data[4 * cell + at] = fixed?.[at] ?? palette.worst[at] + share * (palette.best[at] - palette.worst[at]);
    image.data[4 * cell + 3] = 255;
  }

  const figure = add(byId("maps"), "figure");
  add(figure, "figcaption", map.name);
  const frame = add(figure, "div", "", "map");
  add(frame, "span");
  addAxis(frame, map.members, "columns");
  addAxis(frame, map.members, "rows");
  const canvas = Object.assign(add(frame, "canvas"), { width: size, height: size, role: "img", ariaLabel: `${map.name}: the tables below have its figures` });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const format = byTime ? time : rate;
  const faulty = map.members.filter(member => member.faults).map(member => hosts[member.host]);
  const sentences = [
    grid.best > 0 ? `Best ${shown(grid.best, format)}, median ${shown(grid.median, format)}.` : "Nothing was timed.",
    each > 1 ? `A cell is the worst link among ${each} by ${each} hosts.` : "",
    faulty.length ? `Suspect ports on ${faulty.slice(0, 8).join(", ")}${faulty.length > 8 ? ` and ${faulty.length - 8} more` : ""}.` : "",
  ];
  add(figure, "p", sentences.join(" "));

  const under = event => {
    const [row, column] = [event.offsetY, event.offsetX].map(at => Math.min(size - 1, Math.max(0, Math.floor(at * size / canvas.clientWidth))));
    return grid.kind(row * size + column) === "paper" ? null : grid.link(row * size + column);
  };
  canvas.onmousemove = event => showTip(event, under(event));
  canvas.onmouseleave = event => showTip(event, null);
  canvas.onclick = event => {
    const link = under(event);
    if (!link) return;
    location.hash = encodeURIComponent(hosts[ports[link[0]].host]);
    byId("host").scrollIntoView();
  };
}

function drawMaps() {
  byId("maps").replaceChildren();
  for (const map of maps) drawMap(map, byId("measure").selectedIndex === 1);
}

function showTip(event, link) {
  const tip = Object.assign(byId("tip"), { hidden: !link });
  if (!link) return;
  const [from, to, state, out, rtt] = link;
  tip.textContent = `${portName(from)} to ${portName(to)}: ${stateOf(states[state])}\n${shown(out, rate)}, ${shown(rtt, time)}, lost ${losses(states[state])}`;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

// Returns the host in the URL, or else the host with the most bad or untested links.
function chosenHost() {
  const named = hosts.findIndex(name => `#${encodeURIComponent(name)}` === location.hash);
  const troubles = new Uint32Array(hosts.length);
  for (const port of ports) troubles[port.host] += port.badLinks + port.untestedLinks;
  return named < 0 ? troubles.indexOf(Math.max(...troubles)) : named;
}

function listLinks() {
  const host = chosenHost();
  const isOwn = Uint8Array.from(ports, port => port.host === host);
  const links = [];
  for (const map of maps) {
    map.visit((near, far, state, there, back, rtt) => {
      if (isOwn[near]) links.push({ own: near, peer: far, state: states[state], out: there, in: back, rtt });
      else if (isOwn[far]) links.push({ own: far, peer: near, state: states[state], out: back, in: there, rtt });
    });
  }
  const isGood = ({ state }) => state.is_tested && !state.faults;
  links.sort((one, other) => isGood(one) - isGood(other) || one.own - other.own || one.peer - other.peer);
  byId("host").selectedIndex = host;
  fillTable("links", links, link => {
    const figures = [shown(link.out, rate), shown(link.in, rate), shown(link.rtt, time), losses(link.state), link.state.mtu];
    addRow("links", [ports[link.own].device, portName(link.peer), stateOf(link.state), ...figures], link.state.is_tested && link.state.faults);
  });
}

hosts.forEach(name => add(byId("host"), "option", name));
byId("host").onchange = () => { location.hash = encodeURIComponent(hosts[byId("host").selectedIndex]); };
// Paper is light, whatever the screen is.
byId("measure").onchange = matchMedia("screen and (prefers-color-scheme: dark)").onchange = drawMaps;
onhashchange = listLinks;
byId("mapped").hidden = !maps.length;
drawMaps();
listLinks();
