// Runs after the page's own script, and leaves what a reader would see in an attribute, as bytes of JSON.
const all = selector => [...document.querySelectorAll(selector)];
const table = id => all(`#${id} tr`).map(row => [...row.cells].map(cell => cell.textContent));

// A row of text for each row of cells: blank, good, bad or untested.
function sketch(canvas) {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const is = (cell, name) => colour(name).every((level, at) => level === data[4 * cell + at]);
  const mark = cell => is(cell, "paper") ? " " : is(cell, "bad") ? "X" : is(cell, "untested") ? "?" : ".";
  const upTo = [...Array(width).keys()];
  return upTo.map(row => upTo.map(column => mark(row * width + column)).join("")).join("|");
}

const [first] = all("canvas");
const box = first.getBoundingClientRect();
first.dispatchEvent(new MouseEvent("mousemove", { clientX: box.left + 1.5 * box.width / first.width, clientY: box.top + 2 }));
document.body.dataset.seen = new TextEncoder().encode(JSON.stringify({
  title: document.title,
  paper: getComputedStyle(document.body).backgroundColor,
  suspects: table("suspects"),
  about: all("#about dd").map(item => item.textContent),
  labels: all(".rows span").map(label => label.textContent),
  ports: table("ports"),
  events: table("events"),
  failedSpans: all("#timeline rect.bad").length,
  badCables: all("#switches path.bad").map(path => path.getAttribute("d").split("M").length - 1),
  switches: all("#switches text").map(text => text.textContent),
  maps: all("canvas").map(sketch),
  tip: all("#tip")[0].textContent,
  host: all("#host")[0].value,
  rows: table("links"),
  images: document.images.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
}));
