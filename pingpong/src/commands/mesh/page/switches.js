// A picture of each set of switches that cables join.
"use strict";
function drawSwitches({ nodes, cables }) {
  for (const node of nodes) node.peers = [];
  for (const [from, to] of cables) {
    nodes[from].peers.push(nodes[to]);
    nodes[to].peers.push(nodes[from]);
  }
  // A switch's tier is its distance from the nearest leaf.
  const spread = (starts, visit) => {
    const reached = new Set(starts);
    for (const node of reached) {
      for (const peer of node.peers.filter(peer => !reached.has(peer))) {
        visit(peer, node);
        reached.add(peer);
      }
    }
    return reached;
  };
  for (const node of nodes) node.tier = 0;
  spread(nodes.filter(node => node.ports), (peer, node) => { peer.tier = node.tier + 1; });

  const left = new Set(nodes.filter(node => node.peers.length));
  byId("switched").hidden = !left.size;
  for (const first of left) {
    const joined = spread([first], () => {});
    joined.forEach(node => left.delete(node));
    const own = cables.filter(([from]) => joined.has(nodes[from]));
    drawFabric([...joined], own.map(([from, to, state, name]) => ({ from: nodes[from], to: nodes[to], state, name })));
  }
}

function drawFabric(nodes, cables) {
  const [WIDTH, TIER, MARGIN, MOST_NAMED] = [1000, 110, 30, 8];
  const tiers = [];
  nodes.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  for (const node of nodes) (tiers[node.tier] ??= []).push(node);
  const height = 2 * MARGIN + TIER * (tiers.length - 1);
  tiers.forEach(tier => tier.forEach((node, at) => {
    node.x = WIDTH * (.04 + .92 * (at + .5) / tier.length);
    node.y = height - MARGIN - TIER * node.tier;
  }));
  const picture = draw(byId("switches"), "svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": `${nodes.length} switches` });

  const line = ({ from, to }) => `M${from.x.toFixed(1)} ${from.y}L${to.x.toFixed(1)} ${to.y}`;
  for (const state of ["good", "untested", "maybe", "bad"]) {
    const own = cables.filter(cable => cable.state === state);
    const opacity = state === "good" ? Math.min(1, 12 / Math.sqrt(own.length + 1)) : 1;
    draw(picture, "path", { class: state, opacity, d: own.map(line).join("") });
  }
  const marked = cables.filter(cable => cable.name);
  const ends = new Set(marked.flatMap(({ from, to }) => [from, to]));
  for (const tier of tiers.filter(Boolean)) {
    const width = Math.min(36, .7 * WIDTH / tier.length);
    const isMarked = node => node.state || ends.has(node);
    const step = Math.ceil(tier.length / MOST_NAMED);
    const isCrowded = node => step > 1 && tier.some(other => isMarked(other) && Math.abs(other.x - node.x) < WIDTH / MOST_NAMED);
    tier.forEach((node, at) => {
      const box = draw(picture, "rect", { class: node.state ?? "", x: node.x - width / 2, y: node.y - 6, width, height: 12 });
      draw(box, "title", {}, node.name);
      if (isMarked(node) || at % step === 0 && !isCrowded(node)) {
        draw(picture, "text", { class: node.state ?? "", x: node.x, y: node.y + (node.tier ? -12 : 22) }, node.name);
      }
    });
  }
  for (const { state, name } of marked) {
    const caption = add(byId("switches"), "p", "", "key");
    add(caption, "i", "", state);
    caption.append(` The link ${name}`);
  }
}

drawSwitches(facts.switches);
