// Loss, gradient norm and validation loss over the reference, and their distance from it.

const METRICS = { loss: "Loss", grad_norm: "Gradient norm", val_loss: "Validation loss" };
const OWN_COLOURS = 8;
const CASES_IN_A_TOOLTIP = 8;

// A few passing cases each get a colour. Red and amber are kept for those that did not pass.
function toneOf(one, result) {
  if (one.verdict !== "pass") return one.verdict;
  return result.cases.length <= OWN_COLOURS ? `own${one.index}` : "own0";
}

function curveOf(one, metric, tone) {
  const values = seriesOf(one.curves?.[metric]);
  const reference = seriesOf(one.reference_curves?.[metric]);
  const limits = seriesOf(one.limits?.[metric]);
  const differences = zipSeries(values, reference, relativeDifference);
  return { one, tone, values, reference, limits, differences };
}

function pointsOverTheLimit({ differences, limits }) {
  const over = zipSeries(differences, limits, (size, limit) => (size > limit ? size : -1));
  return { xs: over.xs.filter((_, i) => over.ys[i] >= 0), ys: over.ys.filter((y) => y >= 0) };
}

function describeAt(series, step, digits) {
  const value = valueAt(series, step);
  return value === undefined ? ABSENT : describeNumber(value, digits);
}

function oneCaseRows({ one, tone, values, reference, differences, limits }, step, referenceName) {
  const [difference, limit] = [valueAt(differences, step), valueAt(limits, step)];
  const judged = difference !== undefined && limit > 0 && limit < Infinity;
  return [
    [[swatch(tone), one.name], describeAt(values, step, 9)],
    [[swatch("reference"), referenceName], describeAt(reference, step, 9)],
    ["relative difference", describeAt(differences, step, 2)],
    limit !== undefined && ["allowed", limit === Infinity ? "no limit" : describeNumber(limit, 2)],
    judged && ["share of the limit", describeShare(difference / limit)],
  ];
}

// The cases that are furthest from their reference at this step.
function manyCasesRows(curves, references, step, referenceName) {
  const distance = ({ differences, values }) => {
    const difference = valueAt(differences, step) ?? 0;
    return [difference, valueAt(values, step)].every(Number.isFinite) ? difference : Infinity;
  };
  const here = curves.filter(({ values }) => valueAt(values, step) !== undefined)
    .map((curve) => [distance(curve), curve]).sort(([a], [b]) => (a < b) - (a > b));
  const more = here.length - CASES_IN_A_TOOLTIP;
  return [
    references.length === 1 &&
      [[swatch("reference"), referenceName], describeAt(references[0], step, 9), "difference"],
    ...here.slice(0, CASES_IN_A_TOOLTIP).map(([, { one, tone, values, differences }]) =>
      [[swatch(tone), one.name], describeAt(values, step, 9), describeAt(differences, step, 2)]),
    more > 0 && [`and ${describeCount(more)} no further away`],
  ];
}

function metricChart(metric, curves, referenceName) {
  const [first] = curves;
  const references = distinctSeries(curves.map((curve) => curve.reference));
  const linesOf = (field) => curves.map((curve) => ({ series: curve[field], tone: curve.tone }));
  const values = {
    title: METRICS[metric],
    height: 132,
    scale: linearScale,
    lines: [...references.map((series) => ({ series, tone: "reference" })), ...linesOf("values")],
  };
  // One band is true for all the lines only if they were all given the same limits.
  const banded = curves.every(({ limits }) => sameSeries(limits, first.limits));
  const differences = {
    title: "Relative difference",
    height: 104,
    scale: logScale,
    lines: linesOf("differences"),
    band: banded ? first.limits : null,
    marks: curves.length === 1 && first.one.verdict === "fail" ? pointsOverTheLimit(first) : null,
  };
  return chart({
    label: METRICS[metric],
    unit: "step",
    panels: seriesIn([differences]).length > 0 ? [values, differences] : [values],
    tooltip: (step) => tooltipTable(`${METRICS[metric]}, ${describeStep(step)}`, curves.length === 1
      ? oneCaseRows(first, step, referenceName)
      : manyCasesRows(curves, references, step, referenceName)),
  });
}

// `cases` are drawn in order, so the last is on top. Null if none has a curve.
function curveCharts(cases, toneFor, referenceName, entries) {
  const charts = present(Object.keys(METRICS).map((metric) => {
    const logged = cases.filter((one) => one.curves?.[metric]?.length > 0);
    const curves = logged.map((one) => curveOf(one, metric, toneFor(one)));
    return curves.length > 0 && metricChart(metric, curves, referenceName);
  }));
  return charts.length > 0 && [el("div.charts", charts), legend(entries)];
}

function commonLegend(cases, referenceName) {
  const limits = cases.filter((one) => one.curves?.loss?.length > 0)
    .map((one) => seriesOf(one.limits?.loss));
  const banded = limits.every((one) => one.xs.length > 0 && sameSeries(one, limits[0]));
  return [["reference", referenceName], ...(banded ? [["band", "allowed difference"]] : [])];
}

function caseCurves(one, { referenceName }) {
  const entries = [["own0", "this case"], ...commonLegend([one], referenceName)];
  if (one.verdict === "fail" && one.limits) entries.push(["over", "over the limit"]);
  return section("h3", "Curves", "Drag to zoom.",
    curveCharts([one], () => "own0", referenceName, entries));
}

// One case alone is drawn in its own part of the page.
function overlaidCases({ cases, inOwnOrder }) {
  const logged = cases.filter((one) => one.curves?.loss?.length > 0);
  return logged.length > 1 && !inOwnOrder ? logged : [];
}

function overlay(result) {
  const { referenceName } = result;
  const cases = worstFirst(overlaidCases(result), VERDICTS_WORST_FIRST, (one) => one.verdict);
  if (cases.length === 0) return null;
  return section("h2", `${counted(cases.length, "case")} over the ${referenceName}`,
    "Coloured as in the table. Curves that agree cover one another.",
    curveCharts(cases.reverse(), (one) => toneOf(one, result), referenceName,
      commonLegend(cases, referenceName)));
}
