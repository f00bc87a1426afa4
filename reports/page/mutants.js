// The faults that `parity mutate` planted, and what became of each.

// outcome: [tone, name], worst first.
const OUTCOMES = new Map([
  ["missed", ["fail", "missed"]],
  ["caught", ["pass", "caught"]],
  ["round_off", ["skipped", "round-off"]],
  ["no_effect", ["skipped", "no effect"]],
]);

function mutantCounts({ mutants }) {
  if (!(mutants?.length > 0)) return null;
  const count = (outcome) => mutants.filter((mutant) => mutant.outcome === outcome).length;
  const parts = [...OUTCOMES].filter(([outcome]) => outcome === "missed" || count(outcome) > 0)
    .map(([outcome, [, name]]) => `${describeCount(count(outcome))} ${name}`);
  return `${counted(mutants.length, "mutant")}: ${parts.join(", ")}`;
}

function outcomesByEffect(mutants) {
  const effectOf = ({ fault }) => /(?:^|,)effect=([^,]*)/.exec(fault)?.[1] ?? "other";
  const effects = [...groupBy(mutants, effectOf)];
  const most = largest(effects.map(([, alike]) => alike.length));
  const count = (alike, outcome) => alike.filter((mutant) => mutant.outcome === outcome).length;
  const stack = ([, alike]) => el("span.stack", [...OUTCOMES.keys()].map((outcome) =>
    el(`i.${outcome}`, { style: `width: ${(100 * count(alike, outcome)) / most}%` })));
  return table([
    { title: "Effect", kind: "code.tight", cell: ([effect]) => effect },
    ...[...OUTCOMES].map(([outcome, [, name]]) => ({
      title: [swatch(outcome), name],
      kind: "number",
      cell: ([, alike]) => count(alike, outcome) || null,
    })),
    { title: "", kind: "wide", cell: stack },
  ], effects);
}

function mutantsSections({ mutants, cases }) {
  if (!(mutants?.length > 0)) return null;
  const byName = new Map(cases.map((one) => [one.name, one]));
  const outcomeOf = ({ outcome }) => OUTCOMES.get(outcome) ?? ["error", outcome];
  const evidence = ({ finding, verdict, change }) => finding
    ? findingLine(finding)
    : el("span.hint", `no finding; verdict ${verdict}; `,
      { none: "equal bits", round_off: "within round-off" }[change] ?? "changed beyond round-off");
  const columns = [
    { title: "Outcome", kind: "tight", cell: (mutant) => badge(...outcomeOf(mutant)) },
    {
      title: "Fault, for --inject, and its first finding",
      cell: (mutant) => [
        el("div", el("code.name", mutant.fault),
          cases.length > 1 && byName.has(mutant.case) && [" in ", linkTo(byName.get(mutant.case))]),
        el("div.detail", evidence(mutant)),
      ],
    },
  ];
  const listed = worstFirst(mutants, [...OUTCOMES.keys()], (mutant) => mutant.outcome);
  const textOf = (one) => `${one.fault} ${outcomeOf(one)[1]} ${one.finding?.check ?? ""}`;
  return [
    section("h2", "Outcomes by effect", null, outcomesByEffect(mutants)),
    section("h2", "Mutants", "Missed ones first.", table(columns, listed, { textOf })),
  ];
}
