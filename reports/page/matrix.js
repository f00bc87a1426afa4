// The table of all cases, and what none of them exercised.

const NOTES_AT_FIRST = 8;

function lastValue(curves, metric) {
  const point = curves?.[metric]?.at(-1);
  return point && describeNumber(toNumber(point[1]), 7);
}

function worstMargin({ margins: [worst] }) {
  return worst && [shareBar(worst.share), el("span.hint.rule", worst.rule)];
}

// A column that no case has a value for is left out.
function matrixColumns(result) {
  const worstOfRanks = ([title, of, describe]) => ({
    title,
    kind: "number",
    cell: ({ ranks }) => (ranks?.length > 0 ? describe(largest(ranks.map(of))) : null),
  });
  const lastOf = (title, metric) =>
    ({ title, metric, kind: "number.wide", cell: (one) => lastValue(one.curves, metric) });
  const rankCount = ({ ranks }) => (ranks?.length > 0 ? describeCount(ranks.length) : null);
  const figures = [
    lastOf("Last loss", "loss"),
    lastOf("Val. loss", "val_loss"),
    { title: "Worst share of a limit", kind: "tight", cell: worstMargin },
    { title: "Ranks", kind: "number.wide", cell: rankCount },
    ...RANK_FIGURES.slice(0, 2).map(worstOfRanks),
  ];
  const overlaid = new Set(overlaidCases(result));
  const name = (one) =>
    [overlaid.size > 0 && swatch(overlaid.has(one) ? toneOf(one, result) : "blank"), linkTo(one)];
  return [
    { title: "Verdict", kind: "tight", cell: (one) => badge(one.verdict, one.verdict) },
    { title: "Case", kind: "subject", cell: name },
    ...figures.filter(({ cell }) => result.cases.some((one) => cell(one) != null)),
    { title: "Evidence", kind: "tight", cell: (one) => [evidenceOf(one), stepsJudged(one)] },
  ];
}

// Null unless every case was judged against the same curves.
function referenceRow(columns, result) {
  const { cases, baseline } = result;
  const compared = cases.filter((one) => one.reference_curves?.loss?.length > 0);
  if (groupBy(compared, (one) => lastValue(one.reference_curves, "loss")).size !== 1) return null;
  const name = baseline ? `${baseline} (baseline)` : "reference (fp64)";
  const cell = ({ kind, metric }) => kind === "subject"
    ? [overlaidCases(result).length > 0 && swatch("reference"), name]
    : metric && lastValue(compared[0].reference_curves, metric);
  return el("tr.reference", columns.map((column) => el(`td.${column.kind}`, cell(column))));
}

// A case that did not pass says why in a second row.
function caseRows(columns, one) {
  const row = tableRow(columns, one);
  // For a phone, which has no room for the table's head.
  columns.forEach(({ title }, i) => (row.cells[i].dataset.title = title.toLowerCase()));
  const cause = firstCause(one);
  const why = cause ? findingLine(cause) : one.reason;
  const rows = present([row, why && el("tr.why", el("td.tight"),
    el("td", { colspan: columns.length - 1 }, el("div", why)))]);
  for (const part of rows) {
    part.dataset.case = one.index;
    part.addEventListener("click", ({ target }) => {
      if (!target.closest("a") && getSelection().isCollapsed) row.querySelector("a").click();
    });
  }
  return rows;
}

function matrix(result) {
  if (result.cases.length === 0) return null;
  const columns = matrixColumns(result);
  const title = result.command === "mutate" ? "The run without a fault" : "Cases";
  const node = el("div.matrix", table(columns, result.listed, {
    rowOf: (one) => caseRows(columns, one),
    textOf: (one) => `${one.name} ${one.verdict} ${one.evidence}`,
  }));
  node.querySelector("thead").append(referenceRow(columns, result) ?? "");
  return result.inOwnOrder ? section("h2", title, null, node) : node;
}

// Each note once, with the number of cases that it holds for.
function sharedNotes(result) {
  if (result.cases.length < 2) return null;
  const notes = [...groupBy(result.cases.flatMap(notesOf), (note) => note)]
    .sort(([, a], [, b]) => b.length - a.length);
  const among = (count) => (count === result.cases.length ? "all cases" : counted(count, "case"));
  const list = (some) => el("ul.notes", some.map(([note, { length }]) =>
    el("li", note, " ", el("span.hint", `(${among(length)})`))));
  const later = notes.splice(NOTES_AT_FIRST);
  return section("h2", "Not exercised", null, notes.length > 0 && list(notes),
    later.length > 0 && folded(`${describeCount(later.length)} more`, () => list(later)));
}
