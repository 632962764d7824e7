// Runs after the page's own script, and leaves what a reader would see in an attribute, as bytes of JSON.
const all = selector => [...document.querySelectorAll(selector)];

// A row of text for each row of cells: blank, good or bad.
function sketch(canvas) {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const is = (cell, name) => colour(name).every((level, at) => level === data[4 * cell + at]);
  const mark = cell => is(cell, "paper") ? " " : is(cell, "bad") ? "X" : ".";
  const upTo = [...Array(width).keys()];
  return upTo.map(row => upTo.map(column => mark(row * width + column)).join("")).join("|");
}

const [first] = all("canvas");
const box = first.getBoundingClientRect();
first.dispatchEvent(new MouseEvent("mousemove", { clientX: box.left + 1.5 * box.width / first.width, clientY: box.top + 2 }));
document.body.dataset.seen = new TextEncoder().encode(JSON.stringify({
  title: document.title,
  paper: getComputedStyle(document.body).backgroundColor,
  suspects: all("#suspects li").map(item => item.textContent),
  maps: all("canvas").map(sketch),
  tip: all("#tip")[0].textContent,
  host: all("#host")[0].value,
  rows: all("#links tr").map(row => [...row.cells].map(cell => cell.textContent)),
  images: document.images.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
}));
