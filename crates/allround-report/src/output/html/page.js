// Draws the report. Whatever comes from a recording reaches the page only as a text node or as text on a canvas.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const PARTS = [
  ["compute", "#b4bfcd"],
  ["waiting", "#e4572e"],
  ["transfer", "#2e86de"],
  ["I/O", "#e0a800"],
  ["other calls", "#29a587"],
  ["unfinished calls", "#8e5bd0"],
];
const SERIES = ["#2e86de", "#e4572e", "#29a587", "#8e5bd0", "#e0a800", "#d6569b", "#7a5c3e", "#17b3d1"];
const REST = "#8792a2";
const LEFT = 62;
const BOTTOM = 24;
const FIRST_ROWS = 15;

let repaints = [];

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

function scaled(value, base, units, digits = 3) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(value) / Math.log(base) + 1e-9) || 0));
  return `${Number((value / base ** power).toPrecision(digits))} ${units[power]}`;
}
const duration = (seconds, digits) => (seconds > 0 ? scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"], digits) : "0");
const volume = (bytes) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB", "PB"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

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

/** A canvas that repaints when the page is resized. `paint` returns a function that describes a point. */
function chart(label, height, paint) {
  const canvas = element("canvas", { role: "img", ariaLabel: label, style: `height: ${height}px` });
  const tip = document.getElementById("tip");
  let describe = () => null;
  canvas.repaint = () => {
    const width = canvas.clientWidth;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    const [faint, rule, shade] = ["--faint", "--rule", "--shade"].map(theme);
    const box = (colour, ...bounds) => Object.assign(context, { fillStyle: colour }).fillRect(...bounds);
    const text = (words, x, y, textAlign = "center") => Object.assign(context, { fillStyle: faint, textAlign }).fillText(words, x, y);
    const level = (words, y) => (box(rule, LEFT, Math.round(y), width - LEFT, 1), text(words, LEFT - 6, y, "right"));
    describe = paint({ context, width, height, box, text, level, rule, shade });
  };
  canvas.addEventListener("pointermove", (event) => {
    const words = describe(event.offsetX, event.offsetY);
    Object.assign(tip, { hidden: !words, textContent: words ?? "" });
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  repaints.push(canvas.repaint);
  return canvas;
}

function timeByRank({ ranks }) {
  const canvas = chart("Time by rank", 250, ({ width, height, box, text, level }) => {
    // A bar for several ranks shows the one that computes most, since a mean would hide a straggler.
    const step = Math.ceil(ranks.length / Math.max(1, Math.floor((width - LEFT) / 3)));
    const bars = Array.from({ length: Math.ceil(ranks.length / step) }, (_, index) => {
      const group = ranks.slice(index * step, (index + 1) * step);
      return { group, shown: group.reduce((a, b) => (b.parts[0] > a.parts[0] ? b : a)) };
    });
    const top = largest(ranks.map((rank) => sum(rank.parts))) || 1;
    const y = (seconds) => height - BOTTOM - (seconds / top) * (height - BOTTOM - 8);
    const pitch = (width - LEFT) / bars.length;
    const gap = pitch > 6 ? pitch * 0.15 : 0;
    ticks(0, top, 5).forEach((tick) => level(duration(tick), y(tick)));
    bars.forEach(({ group, shown }, index) => {
      const [from, to] = [index * pitch + gap, (index + 1) * pitch - gap].map((x) => Math.round(LEFT + x));
      let base = 0;
      shown.parts.forEach((seconds, part) => {
        box(PARTS[part][1], from, y(base + seconds), to - from, y(base) - y(base + seconds));
        base += seconds;
      });
      if (index % 2 ** Math.ceil(Math.log2(Math.ceil(36 / pitch))) === 0) text(group[0].rank, (from + to) / 2, height - 12);
    });
    return (x) => {
      const bar = bars[Math.floor((x - LEFT) / pitch)];
      if (!bar) return null;
      const among = step > 1 ? `, the busiest of ${rankRange(bar.group[0].rank, bar.group.at(-1).rank)}` : "";
      const parts = bar.shown.parts.flatMap((seconds, part) => (seconds > 0 ? [`${PARTS[part][0]}: ${duration(seconds)}`] : []));
      return [`rank ${bar.shown.rank} on ${bar.shown.host}${among}`, ...parts].join("\n");
    };
  });
  const note = ranks.length > 128 ? "Where ranks share a bar, it shows the one that computes most." : "A late rank computes while the others wait.";
  return section("time", "Time by rank", note, canvas, legend(PARTS.filter((_, part) => ranks.some((rank) => rank.parts[part] > 0))));
}

function lateRanks({ late, waiting, sampled, ranks }) {
  if (!late.length) return section("late", "Late ranks", "No rank made another wait in a blocking collective.");
  const rows = late.slice(0, 9).map(({ rank, seconds }) => ({ name: `rank ${rank}`, seconds, rank }));
  if (late.length > 9) rows.push({ name: `${count(late.length - 9)} more`, seconds: sum(late.slice(9).map((row) => row.seconds)) });
  const canvas = chart("Late ranks", rows.length * 25, ({ width, box, text }) => {
    const scale = (width - LEFT - 130) / largest(rows.map((row) => row.seconds));
    rows.forEach(({ name, seconds, rank }, index) => {
      const [middle, length] = [index * 25 + 12, Math.max(1, seconds * scale)];
      text(name, LEFT + 8, middle, "right");
      box(rank === undefined ? REST : PARTS[1][1], LEFT + 14, middle - 9, length, 18);
      text(`${duration(seconds)} (${Math.round((100 * seconds) / waiting)}%)`, LEFT + 20 + length, middle, "left");
    });
    return (_, y) => {
      const found = ranks.find(({ rank }) => rank === rows[Math.floor(y / 25)]?.rank);
      return found && `rank ${found.rank} on ${found.host}`;
    };
  });
  return section("late", "Late ranks", `The time that the others spent waiting for each${sampled ? ", estimated from a sample" : ""}.`, canvas);
}

function matrix({ matrix: { ranks, step, cells } }) {
  if (!cells.length) return section("matrix", "Rank to rank", "There was no point-to-point or one-sided traffic.");
  const side = Math.ceil(ranks / step);
  const [least, most] = [smallest, largest].map((extreme) => extreme(cells.map((cell) => cell[3])));
  const colour = (bytes) => {
    const heat = most > least ? Math.log((bytes + 1) / (least + 1)) / Math.log((most + 1) / (least + 1)) : 1;
    return `hsl(${205 + 55 * heat} 70% ${78 - 36 * heat}%)`;
  };
  const span = (cell) => rankRange(cell * step, Math.min(ranks, (cell + 1) * step) - 1);
  const canvas = chart("Bytes from rank to rank", 384 + BOTTOM, ({ width, box, text, shade }) => {
    const length = Math.min(384, width - LEFT);
    const edge = (cell) => Math.round((cell * length) / side);
    box(shade, LEFT, 0, length, length);
    for (const [from, to, , bytes] of cells) box(colour(bytes), LEFT + edge(to), edge(from), edge(to + 1) - edge(to), edge(from + 1) - edge(from));
    for (let cell = 0; cell < side; cell += Math.ceil(side / 8)) {
      text(cell * step, LEFT + edge(cell + 0.5), length + 12);
      text(cell * step, LEFT - 6, Math.max(6, edge(cell + 0.5)), "right");
    }
    return (x, y) => {
      const [from, to] = [y, x - LEFT].map((position) => Math.floor((position * side) / length));
      const cell = cells.find((cell) => cell[0] === from && cell[1] === to);
      return cell && `${span(from)} to ${span(to)}\n${volume(cell[3])}, ${count(cell[2])} messages`;
    };
  });
  const steps = most > least ? [least, Math.sqrt((least + 1) * most), most] : [most];
  const note = `Point-to-point and one-sided bytes, from row to column${step > 1 ? `, ${step} ranks to a cell` : ""}.`;
  return section("matrix", "Rank to rank", note, canvas, legend(steps.map((bytes) => [volume(bytes), colour(bytes)])));
}

function bandwidth({ bandwidths: points }) {
  if (!points.length) return section("bandwidth", "Bandwidth against size", "No blocking collective moved data between ranks.");
  const names = [...new Set(points.map((point) => point.function))];
  const colour = (name) => SERIES[names.indexOf(name)] ?? REST;
  const canvas = chart("Bus bandwidth against size", 384 + BOTTOM, ({ context, width, height, text, level }) => {
    const [sizes, rates] = [points.map((point) => Math.log2(point.bytes[0] || 1)), points.map((point) => Math.log10(point.bus))];
    const [left, right] = [smallest(sizes) - 1, largest(sizes) + 1];
    const [low, high] = [Math.floor(smallest(rates)), Math.floor(largest(rates)) + 1];
    const x = (power) => LEFT + ((power - left) / (right - left)) * (width - LEFT);
    const y = (power) => height - BOTTOM - ((power - low) / (high - low)) * (height - BOTTOM - 8);
    for (let power = low; power <= high; power++) level(`${volume(10 ** power)}/s`, y(power));
    for (let power = left + 1; power < right; power += Math.ceil((right - left) / 8)) text(size(2 ** power), x(power), height - 12);
    const placed = points.map((point, index) => ({ ...point, x: x(sizes[index]), y: y(rates[index]) }));
    for (const name of names) {
      const own = placed.filter((point) => point.function === name);
      Object.assign(context, { strokeStyle: colour(name), fillStyle: colour(name), lineWidth: 1.5 }).beginPath();
      own.forEach((point) => context.lineTo(point.x, point.y));
      context.stroke();
      own.forEach((point) => (context.beginPath(), context.arc(point.x, point.y, 3.5, 0, 2 * Math.PI), context.fill()));
    }
    return (atX, atY) => {
      const point = placed.find((point) => Math.hypot(point.x - atX, point.y - atY) < 8);
      return point && `${point.function}, ${point.bytes.map(count).join(" to ")} bytes\n${volume(point.bus)}/s in ${count(point.calls)} calls`;
    };
  });
  const note = "Bus bandwidth of blocking collectives, waiting included.";
  return section("bandwidth", "Bandwidth against size", note, canvas, legend(names.map((name) => [name, colour(name)])));
}

function timeline({ timeline: { lanes, labels, dropped, traced }, ranks }) {
  const used = lanes.filter((lane) => lane.slices.length);
  if (!used.length) return section("timeline", "Timeline", "No call was kept.");
  const busy = new Map();
  for (const [, , label, , time] of used.flatMap((lane) => lane.slices)) busy.set(labels[label][0], (busy.get(labels[label][0]) ?? 0) + time);
  const names = [...busy.keys()].sort((a, b) => busy.get(b) - busy.get(a));
  const colours = labels.map(([name]) => SERIES[names.indexOf(name)] ?? REST);
  const first = smallest(used.map((lane) => lane.slices[0][0]));
  const last = Math.max(first + 1000, largest(used.flatMap((lane) => lane.slices.map(([start, length]) => start + length))));
  const pitch = lanes.length > 16 ? 13 : 24;
  let [from, to] = [first, last];

  const canvas = chart("Timeline", lanes.length * pitch + BOTTOM, ({ context, width, height, box, text, rule }) => {
    const x = (time) => LEFT + ((time - from) / (to - from)) * (width - LEFT);
    const digits = Math.min(15, Math.ceil(Math.log10(to / (to - from))) + 3);
    for (const tick of ticks(from, to, Math.max(2, width / 130))) {
      box(rule, Math.round(x(tick)), 0, 1, height - BOTTOM);
      if (x(tick) < width - 30) text(duration(tick / 1e9, digits), x(tick), height - 12);
    }
    lanes.forEach(({ rank, slices }, row) => {
      text(`rank ${rank}`, LEFT - 6, (row + 0.5) * pitch, "right");
      for (const [start, length, label, , time] of slices) {
        if (start > to || start + length < from) continue;
        const [left, right] = [Math.max(LEFT, x(start)), Math.min(width, x(start + length))];
        // Ink follows the time in calls, or many brief calls would look like one long wait.
        context.globalAlpha = Math.min(1, Math.max(0.08, Math.min(1, right - left) * (length ? time / length : 1)));
        box(colours[label], left, row * pitch + 1, Math.max(1, right - left), pitch - 3);
      }
      context.globalAlpha = 1;
    });
    return (atX, atY) => {
      const lane = lanes[Math.floor(atY / pitch)];
      const slice = atX >= LEFT && lane?.slices.findLast(([start, length]) => x(start) - 1 <= atX && atX <= x(start + length) + 1);
      if (!slice) return null;
      const [, , label, calls, time] = slice;
      return `rank ${lane.rank}: ${labels[label].join(" at ")}\n${duration(time / 1e9)}${calls > 1 ? `, with ${count(calls - 1)} shorter calls` : ""}`;
    };
  });

  const show = (start, length) => {
    length = Math.min(last - first, Math.max(1000, length));
    from = Math.max(first, Math.min(last - length, start));
    to = from + length;
    canvas.repaint();
  };
  const zoom = (factor, centre) => show(from + (to - from) * centre * (1 - factor), (to - from) * factor);
  const across = (pixels) => pixels / (canvas.clientWidth - LEFT);
  canvas.addEventListener("dblclick", (event) => zoom(0.25, across(event.offsetX - LEFT)));
  canvas.addEventListener("pointermove", (event) => event.buttons && show(from - across(event.movementX) * (to - from), to - from));
  const buttons = [["Zoom in", 0.25], ["Zoom out", 4], ["Show all", (last - first) / 1000]].map(([name, factor]) =>
    element("button", { onclick: () => zoom(factor, 0.5) }, name),
  );
  const notes = [
    "Blank is time between calls. Double-click to zoom, drag to move.",
    lanes.length < ranks.length && `${lanes.length} of ${count(ranks.length)} ranks are shown, the latest among them.`,
    dropped && `${count(dropped)} of their calls were not kept${traced ? ", since the trace was full" : ': "allround run --trace" keeps the earlier ones'}.`,
  ];
  const key = names.slice(0, SERIES.length).map((name, index) => [name, SERIES[index]]);
  if (names.length > key.length) key.push(["others", REST]);
  return section("timeline", "Timeline", notes.filter(Boolean).join(" "), canvas, legend(key), ...buttons);
}

function table({ name, title, rows, columns }) {
  const order = columns[0].texts.map((_, row) => row);
  const body = element("tbody", {});
  const cell = (tag, column, words, properties) => element(tag, { className: column.numbers ? "number" : "", ...properties }, words);
  let [shown, sortedBy] = [FIRST_ROWS, null];
  const fill = () =>
    body.replaceChildren(...order.slice(0, shown).map((row) => element("tr", {}, ...columns.map((column) => cell("td", column, column.texts[row])))));
  const sort = (column) => {
    const { numbers, texts } = column;
    if (column === sortedBy) order.reverse();
    else order.sort(numbers ? (a, b) => numbers[b] - numbers[a] : (a, b) => texts[a].localeCompare(texts[b]));
    sortedBy = column;
    fill();
  };
  const head = element("tr", {}, ...columns.map((column) => cell("th", column, column.heading, { onclick: () => sort(column), title: "Sort" })));
  const more = element("button", { hidden: order.length <= shown }, `Show ${count(order.length)} rows`);
  more.onclick = () => ((shown = Infinity), (more.hidden = true), fill());
  fill();
  const note = rows > order.length ? `The first ${count(order.length)} of ${count(rows)} rows. "allround report --table ${name}" prints all.` : "";
  return section(`table-${name}`, title, note, element("div", { className: "scroll" }, element("table", {}, element("thead", {}, head), body)), more);
}

function show(index) {
  const job = data.jobs[index];
  repaints = [];
  document.title = `allround: ${job.headline}`;
  const options = data.jobs.map((job, at) => element("option", { selected: at === index }, `job ${job.number}: ${job.headline}`));
  const chooser = element("select", { ariaLabel: "Job", onchange: (event) => show(event.target.selectedIndex) }, ...options);
  const facts = [...job.facts, ...data.problems.slice(0, 20).map((problem) => ["problem", problem])];
  const groups = job.groups.map(([activity, detail]) => element("li", {}, activity, element("small", {}, detail)));
  document.getElementById("page").replaceChildren(
    options.length > 1 ? chooser : element("p", {}, "allround report"),
    element("h1", {}, job.verdict),
    element("dl", {}, ...facts.flatMap(([label, fact]) => [element("dt", {}, label), element("dd", {}, fact)])),
    groups.length ? section("stuck", "Where the ranks are", "", element("ul", {}, ...groups)) : "",
    element("div", { className: "charts" }, timeByRank(job), lateRanks(job), matrix(job), bandwidth(job)),
    timeline(job),
    ...job.tables.map(table),
  );
  repaint();
}

function repaint() {
  repaints.forEach((paint) => paint());
}

addEventListener("resize", repaint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
show(data.main);
