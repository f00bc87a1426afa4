// A column is {title, kind, cell(item)}. Its kind is a list of classes, like "number.wide".

const ROWS_AT_FIRST = 16;
const ROWS_TO_ADD = 200;

function tableRow(columns, item) {
  return el("tr", columns.map(({ kind, cell }) => el(`td.${kind ?? ""}`, cell(item) ?? ABSENT)));
}

function tableOf(columns, body) {
  const titles = columns.map(({ kind, title }) => el(`th.${kind ?? ""}`, { scope: "col" }, title));
  return el("div.table", el("table", el("thead", el("tr", titles)), body));
}

// Long lists show their first rows, and more on request. With `textOf` they can be filtered.
function table(columns, items, { textOf, rowOf = (item) => tableRow(columns, item) } = {}) {
  if (items.length === 0) return null;
  const body = el("tbody");
  if (items.length <= ROWS_AT_FIRST) return tableOf(columns, fill(body, items.map(rowOf)));

  const count = el("span.hint", { "aria-live": "polite" });
  let matching = items;
  let shown = 0;
  const addRows = (howMany) => {
    const added = matching.slice(shown, shown + howMany);
    body.append(...present(added.map(rowOf)));
    shown += added.length;
    fill(count, `${describeCount(shown)} of ${describeCount(matching.length)}`);
    more.hidden = shown === matching.length;
  };
  const filter = ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    matching = items.filter((item) =>
      words.every((word) => textOf(item).toLowerCase().includes(word)));
    shown = 0;
    fill(body);
    addRows(ROWS_AT_FIRST);
  };
  const more = el("button.more", { onclick: () => addRows(ROWS_TO_ADD) }, "Show more");
  const search = { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: filter };
  addRows(ROWS_AT_FIRST);
  return [
    textOf && el("div.tools", el("input", search)),
    tableOf(columns, body),
    el("div.tools", count, more),
  ];
}

// A bar that is full at the limit, and its figure.
function shareBar(share) {
  const width = Number.isNaN(share) ? 100 : 100 * Math.min(1, share);
  const bar = el("span.bar", el("i", { style: `width: ${width}%` }));
  return el(`span.share.${share <= 1 ? "within" : "beyond"}`, bar, el("b", describeShare(share)));
}
