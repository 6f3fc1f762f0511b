// What all parts of the page share. Whatever comes from a recording reaches the page only as a text node or as text on
// a canvas.
/* exported PARTS, REST, LEFT, BOTTOM, section, sum, largest, smallest, count, rankRange, duration, volume, size, percent,
   ticks, legend, colourOf, chart, repaintAll */
"use strict";

const PARTS = [
  ["compute", "#9aa7b880"],
  ["waiting", "#e4572e"],
  ["transfer", "#2e86de"],
  ["I/O", "#e0a800"],
  ["other calls", "#29a587"],
  ["unfinished calls", "#8e5bd0"],
];
const SERIES = ["#17a2b8", "#d6569b", "#7cb342", "#f08c2e", "#6f7bf7", "#a1785a", "#c3b300", "#b565d9", "#00796b", "#c62828", "#f8a5c2", "#3f51b5"];
const REST = "#8792a2";
const LEFT = 62;
const BOTTOM = 24;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const section = (id, title, note, ...children) =>
  element("section", { id }, element("h2", {}, title), element("p", {}, note), ...children);
const theme = (name) => getComputedStyle(document.body).getPropertyValue(name);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const count = (number) => number.toLocaleString("en-US");
const rankRange = (first, last) => (first === last ? `rank ${first}` : `ranks ${first}-${last}`);
const percent = (fraction) => `${(100 * fraction).toFixed(fraction > 0 && fraction < 0.0995 ? 1 : 0)}%`;

function scaled(value, base, units, digits = 3) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(value) / Math.log(base) + 1e-9) || 0));
  return `${Number((value / base ** power).toPrecision(digits))} ${units[power]}`;
}
const duration = (seconds, digits) => (seconds > 0 ? scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"], digits) : "0");
const volume = (bytes) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB", "PB"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** A function has one colour in all the charts of a job. */
function colourOf({ functions }, name) {
  const index = functions.indexOf(name);
  return index < 0 ? REST : (SERIES[index] ?? `hsl(${(index * 137.5) % 360} 45% 55%)`);
}

/** About `wanted` round numbers between two bounds. */
function ticks(from, to, wanted) {
  const rough = (to - from) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  if (!(step > 0)) return [];
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

function legend(entries) {
  const swatch = (colour) => element("i", { style: `background: ${colour}` });
  return element("div", { className: "legend" }, ...entries.map(([name, colour]) => element("span", {}, swatch(colour), name)));
}

function showTip(words, x, y) {
  const tip = Object.assign(document.getElementById("tip"), { hidden: !words, textContent: words ?? "" });
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(y + 14, innerHeight - tip.offsetHeight - 4))}px`;
}

function brush(canvas, height) {
  const width = canvas.clientWidth;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  const [paper, ink, faint, rule, shade, accent] = ["--paper", "--ink", "--faint", "--rule", "--shade", "--accent"].map(theme);
  const box = (colour, ...bounds) => Object.assign(context, { fillStyle: colour }).fillRect(...bounds);
  const text = (words, x, y, textAlign = "center", fillStyle = faint) => Object.assign(context, { fillStyle, textAlign }).fillText(words, x, y);
  const level = (words, y) => (box(rule, LEFT, Math.round(y), width - LEFT, 1), text(words, LEFT - 6, y, "right"));
  return { context, width, height, box, text, level, paper, ink, rule, shade, accent };
}

const nearest = (marks, distance) => marks.reduce((best, mark) => (best && distance(best) < distance(mark) ? best : mark), null);
const away = (at, from, length) => Math.max(from - at, at - from - length, 0);

/** The mark that a key leads to from another. */
function neighbour(rows, mark, key) {
  const row = rows.findIndex((marks) => marks.includes(mark));
  if (row < 0) return rows[0]?.[0];
  const index = rows[row].indexOf(mark);
  const along = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: rows[row].length - 1 }[key];
  if (along !== undefined) return rows[row][along] ?? mark;
  const next = rows[row + (key === "ArrowUp" ? -1 : 1)] ?? [mark];
  return nearest(next, ({ bounds }) => away(mark.bounds[0] + mark.bounds[2] / 2, bounds[0], bounds[2]));
}

/**
 * A canvas whose values can be read with a pointer, a finger or the arrow keys. `paint` returns rows of marks, each with
 * its `bounds`, a function for its `words`, and perhaps one to `open` it.
 */
function chart(label, height, paint) {
  const canvas = element("canvas", { role: "application", ariaLabel: `${label}. Arrow keys read its values.`, tabIndex: 0 });
  canvas.style.height = `${height}px`;
  const ring = element("div", { className: "ring", hidden: true });
  let [rows, chosen] = [[], null];
  const choose = (mark, pointer) => {
    [chosen, ring.hidden] = [mark, !mark];
    if (!mark) return showTip(null);
    const [[left, top, width, height], frame] = [mark.bounds, canvas.getBoundingClientRect()];
    ring.style = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
    showTip(mark.words(), pointer?.clientX ?? frame.left + left + width / 2, pointer?.clientY ?? frame.top + top + height);
  };
  canvas.repaint = () => {
    rows = paint(brush(canvas, height)).filter((marks) => marks.length);
    if (chosen) choose(null);
  };
  const point = (event) => {
    const frame = canvas.getBoundingClientRect();
    const distance = ({ bounds: [left, top, width, height] }) =>
      Math.hypot(away(event.clientX - frame.left, left, width), away(event.clientY - frame.top, top, height));
    const mark = nearest(rows.flat(), distance);
    choose(mark && distance(mark) <= (event.pointerType === "touch" ? 16 : 3) ? mark : null, event);
  };
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  // A finger leaves as soon as it is lifted, which is when its value can be seen.
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || choose(null));
  canvas.addEventListener("dblclick", () => chosen?.open?.());
  canvas.addEventListener("focus", () => chosen ?? (canvas.matches(":focus-visible") && choose(rows[0]?.[0])));
  canvas.addEventListener("blur", () => chosen && choose(null));
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Escape") choose(null);
    else if (event.key === "Enter") chosen?.open?.();
    else if (/^(Arrow|Home|End)/.test(event.key) && !event.shiftKey && !event.altKey) choose(neighbour(rows, chosen, event.key));
    else return;
    event.preventDefault();
  });
  return Object.assign(element("div", { className: "chart" }, canvas, ring), { canvas, chosen: () => chosen });
}

function repaintAll() {
  document.querySelectorAll("canvas").forEach((canvas) => canvas.repaint());
}
