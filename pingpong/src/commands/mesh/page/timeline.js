// A soak's passes and events.
"use strict";
function drawTimeline({ spans, events, allEvents }) {
  const [LEFT, WIDTH, TOP, HEIGHT] = [90, 860, 10, 110];
  const BAR = TOP + HEIGHT + 8;
  const end = Math.max(spans.at(-1)?.end_s ?? 1, events.at(-1)?.at_s ?? 0);
  const top = Math.max(0, ...spans.map(span => span.median_mbit_per_s));
  const x = seconds => LEFT + WIDTH * seconds / end;
  const y = mbit => TOP + HEIGHT * (1 - mbit / top);
  const picture = draw(byId("timeline"), "svg", { viewBox: "0 0 1000 180", role: "img", "aria-label": "The passes over time" });
  draw(picture, "path", { d: `M${LEFT} ${TOP}v${HEIGHT}h${WIDTH}` });
  if (top > 0) {
    for (const mbit of [0, top]) draw(picture, "text", { x: LEFT / 2, y: y(mbit) + 4 }, mbit ? rate(mbit * 1e3) : "0");
  }
  for (const line of ["slowest", "median"]) {
    const timed = spans.filter(span => span[`${line}_mbit_per_s`]);
    const steps = timed.map(span => `M${x(span.start_s)} ${y(span[`${line}_mbit_per_s`])}H${x(span.end_s)}`);
    draw(picture, "path", { class: line, d: steps.join("") });
  }
  // A short failure is drawn last, and wide enough to see.
  const state = span => span.failed ? "bad" : span.inconclusive ? "maybe" : "good";
  for (const drawn of ["good", "maybe", "bad"]) {
    for (const span of spans.filter(span => state(span) === drawn)) {
      draw(picture, "rect", { class: drawn, x: x(span.start_s), y: BAR, width: Math.max(3, x(span.end_s) - x(span.start_s) + .5), height: 14 });
    }
  }
  draw(picture, "path", { class: "tick", d: events.map(event => `M${x(event.at_s)} ${BAR + 16}v10`).join("") });
  const [seconds, unit] = end > 7200 ? [3600, "h"] : end > 180 ? [60, "min"] : [1, "s"];
  for (const share of [0, .25, .5, .75, 1]) {
    draw(picture, "text", { x: x(share * end), y: BAR + 44 }, `${rounded(share * end / seconds)} ${unit}`);
  }

  byId("happened").hidden = !events.length;
  for (const event of events) addRow("events", [event.time, event.text]);
  if (allEvents > events.length) add(byId("soaked"), "p", more(allEvents, events.length));
  byId("soaked").hidden = false;
}

if (facts.timeline) drawTimeline(facts.timeline);
