// The verdict of the whole result, what it rests on, and where it came from.

const CAVEATS = new Map([
  ["curves", "these cannot prove a run correct"],
  ["shapes", "no value was computed"],
]);

function caseCounts({ cases, pending }) {
  const byVerdict = groupBy(cases, (one) => one.verdict);
  const parts = VERDICTS_WORST_FIRST.filter((verdict) => byVerdict.has(verdict))
    .map((verdict) => `${describeCount(byVerdict.get(verdict).length)} ${verdict}`);
  if (pending.length > 0) parts.push(`${describeCount(pending.length)} not run`);
  if (parts.length === 0) return "No case was judged";
  return `${counted(cases.length + pending.length, "case")}: ${parts.join(", ")}`;
}

function summaryOf(result) {
  const own = result.command === "mutate" ? mutantCounts(result) : bisectSummary(result);
  const { shard } = result;
  return (own ?? caseCounts(result)) + (shard ? `, in shard ${shard.index} of ${shard.count}` : "");
}

function evidenceCounts({ cases }) {
  const kinds = [...groupBy(cases.filter(evidenceOf), (one) => one.evidence).values()];
  if (kinds.length === 0) return null;
  return kinds.map(([one, ...others], i) => [
    i > 0 && ", ",
    evidenceOf(one),
    kinds.length > 1 && ` in ${counted(1 + others.length, "case")}`,
    CAVEATS.has(one.evidence) && ` (${CAVEATS.get(one.evidence)})`,
  ]);
}

function inputError({ source, line, cause, remedy }) {
  return el("div.callout.error",
    el("div", source && [el("code", line ? `${source}:${line}` : source), " "], cause),
    remedy && el("div", el("b", "Fix: "), remedy));
}

function unfinishedNotice({ pending, reason }) {
  return el("div.callout.unfinished",
    el("div", el("b", "This run is unfinished"), reason ? `: ${reason}` : "."),
    pending.length > 0 && folded(`${counted(pending.length, "case")} not run`, () =>
      el("ul.notes.code", pending.map((name) => el("li", name)))));
}

function heading(result) {
  const { verdict, reason, scenarios, baseline } = result;
  const paths = (scenarios ?? []).map((scenario) => scenario.path);
  const seeds = new Set((scenarios ?? []).map((scenario) => scenario.seed));
  const compared = result.cases.some((one) => one.reference_curves?.loss?.length > 0);
  return el("header.verdict",
    el("div.product", el("b", "parity"), result.command && ` ${result.command}`,
      paths.length > 0 && [" ", el("code", paths.join(" "))]),
    el("h1", badge(verdict, verdict), " ", el("span", summaryOf(result))),
    facts([
      ["evidence", evidenceCounts(result)],
      ["against", baseline ? el("code", baseline) : compared && "one device in fp64"],
      ["seed", [...seeds].join(", ")],
    ]),
    result.unfinished ? unfinishedNotice(result) : reason && el(`p.callout.${verdict}`, reason),
    result.error && inputError(result.error));
}

function footer({ version, environment, scenarios }) {
  const { commit, machine, libraries } = environment ?? {};
  const { host, system, processor, cores } = machine ?? {};
  return el("footer",
    facts([
      ["parity", version],
      ["commit", commit && el("code", commit)],
      ["machine", present([host, system, processor, cores && counted(cores, "core")]).join(" · ")],
    ]),
    facts(Object.entries(libraries ?? {})),
    facts((scenarios ?? []).map(({ path, hash }) => [path, hash && el("code", hash)])));
}
