// Elements, figures and tables. Strings become text nodes, and are never read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, click) => html("button", { class: "link", click }, text);
const shorten = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const lineOf = ({ location }) => (location ? `${location.file}:${location.line}` : "");
const whyStored = ({ shape, reasons }) => `${shape} is stored because ${reasons.join("; ")}.`;

function withUnit(count, base, units) {
  let power = 0;
  for (; count >= base && power + 1 < units.length; power++) count /= base;
  return count.toFixed(power ? 2 : 0) + units[power];
}

const bytes = (count) => withUnit(count, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const amount = (count) => withUnit(count, 1000, ["", "k", "M", "G", "T", "P"]);

// A table that sorts, filters and shows a page at a time. A column has a heading, the `value` by which it sorts, and
// perhaps a `show` for that value.
function table(rows, columns) {
  const PAGE = 25;
  let [sorted, isDescending, shown] = [undefined, true, PAGE];
  const isFigure = (column) => rows.length > 0 && typeof column.value(rows[0]) === "number";
  const cellClass = (column) => ({ class: isFigure(column) ? "figure" : "" });
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", input: draw });
  const count = html("span", { class: "faint" });
  const more = html("button", { click: () => ((shown *= 4), draw()) }, "Show more");
  const body = html("tbody");
  const headings = columns.map((column, number) => {
    const sort = () => {
      isDescending = sorted === number ? !isDescending : isFigure(column);
      sorted = number;
      draw();
    };
    return html("th", cellClass(column), link(column.heading, sort));
  });

  function draw() {
    const wanted = filter.value.toLowerCase();
    const kept = rows.filter((row) => columns.some((column) => `${column.value(row)}`.toLowerCase().includes(wanted)));
    if (sorted !== undefined) {
      const [value, sign] = [columns[sorted].value, isDescending ? -1 : 1];
      kept.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
    }
    const order = isDescending ? "descending" : "ascending";
    headings.forEach((heading, number) => heading.setAttribute("aria-sort", number === sorted ? order : "none"));
    const cell = (row) => (column) => html("td", cellClass(column), (column.show ?? String)(column.value(row), row));
    body.replaceChildren(...kept.slice(0, shown).map((row) => html("tr", {}, columns.map(cell(row)))));
    count.textContent = `${Math.min(shown, kept.length)} of ${kept.length}`;
    more.hidden = shown >= kept.length;
  }

  draw();
  const grid = html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headings)), body));
  return rows.length > PAGE ? [html("div", { class: "controls" }, filter, count, more), grid] : [grid];
}
