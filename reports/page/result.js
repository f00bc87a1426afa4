// What the page needs to know of result.json, whose later fields may be absent.

const VERDICTS_WORST_FIRST = ["fail", "error", "inconclusive", "pass", "skipped"];

function readResult(json) {
  const cases = json.cases.map(readCase);
  const pending = json.pending ?? [];
  const result = {
    ...json,
    cases,
    pending,
    command: json.command ?? (json.baseline ? "compare" : null),
    unfinished: json.finished === false || pending.length > 0,
    referenceName: json.baseline ? "baseline" : "reference",
  };
  result.verdict = verdictToShow(result);
  // The cases of mutate and bisect tell a story in their own order.
  result.inOwnOrder = result.command === "mutate" || result.command === "bisect";
  result.listed = result.inOwnOrder
    ? cases
    : worstFirst(cases, VERDICTS_WORST_FIRST, (one) => one.verdict);
  return result;
}

function readCase(json, index) {
  const margins = (json.margins ?? []).map((one) => ({ ...one, share: toNumber(one.share) }));
  const size = ({ share }) => (Number.isNaN(share) ? Infinity : share);
  return {
    ...json,
    index,
    verdict: VERDICTS_WORST_FIRST.includes(json.verdict) ? json.verdict : "error",
    layout: json.layout ?? {},
    findings: json.findings ?? [],
    notes: json.notes ?? [],
    checked_steps: json.checked_steps ?? [],
    margins: margins.sort((a, b) => size(b) - size(a)),
  };
}

// A result is shown as a pass only if nothing in it says otherwise.
function verdictToShow({ verdict, unfinished, error, cases, command, mutants }) {
  if (verdict === "fail") return "fail";
  if (unfinished) return "unfinished";
  if (verdict === "inconclusive") return verdict;
  if (verdict !== "pass" || error) return "error";
  if (mutants?.some((mutant) => mutant.outcome === "missed")) return "fail";
  // A mutant's case is meant to fail.
  const judged = command === "mutate" ? cases.slice(0, 1) : cases;
  const worst = VERDICTS_WORST_FIRST.find((one) => judged.some((its) => its.verdict === one));
  return worst === undefined || worst === "skipped" ? "error" : worst;
}

function worstFirst(items, order, kindOf) {
  return [...items].sort((a, b) => order.indexOf(kindOf(a)) - order.indexOf(kindOf(b)));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Unlike Math.max(...values), it takes lists of any length.
function largest(values) {
  return values.reduce((most, value) => Math.max(most, value), -Infinity);
}

// [{cause, consequences}]. A finding whose `follows` leads nowhere counts as a cause.
function causesOf(findings) {
  const rootOf = (start) => {
    const seen = new Set();
    let at = start;
    while (findings[findings[at].follows] && !seen.has(at)) {
      seen.add(at);
      at = findings[at].follows;
    }
    return seen.has(at) ? start : at;
  };
  return [...groupBy(findings.keys(), rootOf)].map(([root, members]) => ({
    cause: findings[root],
    consequences: members.filter((index) => index !== root).map((index) => findings[index]),
  }));
}

function firstCause(one) {
  return causesOf(one.findings)[0]?.cause;
}

// The steps that a case was judged at, and what was left out, as [label, text] pairs.
function coverageOf({ coverage, checked_steps }) {
  if (!coverage) return [["checked steps", describeRuns(checked_steps)]];
  return [
    ["by tensors", describeSpans(coverage.by_tensors)],
    ["by curves alone", describeSpans(coverage.by_curves)],
    ["not judged", describeSpans(coverage.not_judged)],
  ];
}

function notesOf({ notes, coverage }) {
  const leftOut = (coverage?.left_out ?? []).map(({ what, why }) => `left out: ${what} (${why})`);
  return [...new Set([...leftOut, ...notes])];
}

function linkTo(one) {
  return el("a.name", { href: `#case-${one.index + 1}` }, one.name);
}
