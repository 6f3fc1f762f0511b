// A table that can be searched and sorted.
/* global element, section, count */
/* exported table */

const FIRST_ROWS = 15;

/** Empty cells come last either way. */
function comparison({ numbers, texts }, sign) {
  const order = numbers ? (a, b) => numbers[a] - numbers[b] : (a, b) => texts[a].localeCompare(texts[b], "en", { numeric: true });
  return (a, b) => !texts[a] - !texts[b] || sign * order(a, b);
}

/** The column by which the rows already go, and its direction. */
function givenOrder(columns, rows) {
  const follows = (column, sign) => rows.length > 1 && rows.slice(1).every((row) => comparison(column, sign)(row - 1, row) <= 0);
  const differs = ({ numbers }) => numbers && numbers[0] !== numbers.at(-1);
  const candidates = [...columns.filter((column) => column.heading === "time"), ...columns].filter(differs);
  return candidates.flatMap((column) => [-1, 1].map((sign) => [column, sign])).find((order) => follows(...order)) ?? [];
}

function table({ name, title, rows, columns }) {
  const order = columns[0].texts.map((_, row) => row);
  const lines = order.map((row) => columns.map((column) => column.texts[row]).join("\t").toLowerCase());
  const kind = (column) => (column.numbers ? "number" : column.texts.some((text) => text.length > 30) ? "long" : "");
  const kinds = columns.map(kind);
  let [shown, [sortedBy, sign]] = [FIRST_ROWS, givenOrder(columns, order)];

  const [body, found] = [element("tbody", {}), element("span", { role: "status" })];
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: `Search ${title}`, oninput: () => fill() });
  const more = element("button", { onclick: () => ((shown = Infinity), fill()) });
  const sort = (column) => {
    [sortedBy, sign] = [column, column === sortedBy ? -sign : column.numbers ? -1 : 1];
    order.sort(comparison(column, sign));
    fill();
  };
  const heads = columns.map((column, at) =>
    element("th", { className: kinds[at], scope: "col", onclick: () => sort(column) }, element("button", { title: "Sort" }, column.heading)),
  );
  function fill() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matching = order.filter((row) => words.every((word) => lines[row].includes(word) || lines[row].replaceAll(",", "").includes(word)));
    const cells = (row) => columns.map((column, at) => element("td", { className: kinds[at] }, column.texts[row]));
    body.replaceChildren(...matching.slice(0, shown).map((row) => element("tr", {}, ...cells(row))));
    heads.forEach((head, at) => (head.ariaSort = columns[at] === sortedBy ? (sign > 0 ? "ascending" : "descending") : null));
    Object.assign(more, { hidden: matching.length <= shown, textContent: `Show ${count(matching.length)} rows` });
    found.textContent = words.length ? `${count(matching.length)} of ${count(order.length)} rows` : "";
  }
  fill();

  const note = rows > order.length ? `The first ${count(order.length)} of ${count(rows)} rows. "allround report --table ${name}" prints all.` : "";
  const grid = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body);
  const tools = element("div", { className: "search", hidden: order.length < 2 }, search, found);
  return section(`table-${name}`, title, note, tools, element("div", { className: "scroll" }, grid), more);
}
