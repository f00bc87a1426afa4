// What `parity bisect` found: the least case that still fails, or the first commit that does.

function shortHash(hash) {
  return hash.slice(0, 12);
}

function bisectSummary({ minimal, commit, candidates }) {
  if (commit) return `The first bad commit is ${shortHash(commit)}`;
  if (candidates?.length > 0) return `The first bad commit is one of ${candidates.length}`;
  if (!minimal) return null;
  return `The failure needs ${minimal.needs.join(", ") || "no parallelism"}`;
}

function minimalSection({ minimal, cases: [failing] }) {
  if (!minimal) return null;
  const before = { ...failing?.layout, steps: failing?.curves?.loss?.length || null };
  const after = { ...minimal.layout, steps: minimal.steps, layers: minimal.layers };
  const shown = (value) => (value == null ? null : describeSetting(value));
  const needed = (key) => minimal.needs.some((need) => need.split(" ")[0] === key);
  const keys = Object.keys({ ...before, ...after })
    .filter((key) => needed(key) || shown(before[key]) !== shown(after[key]));
  return section("h2", "The minimal case", `Found in ${counted(minimal.runs, "run")}.`,
    table([
      { title: "Setting", kind: "code.tight", cell: (key) => key },
      { title: "Failing case", kind: "tight", cell: (key) => shown(before[key]) },
      { title: "Minimal case", kind: "tight", cell: (key) => el("b", shown(after[key]) ?? ABSENT) },
      { title: "", cell: (key) => (needed(key) ? el("span.chips", el("span", "needed")) : "") },
    ], keys),
    facts([["written to", el("code", minimal.scenario)]]));
}

function commitsSection({ commit: firstBad, commits, candidates }) {
  const outcomeBadge = ({ outcome }) =>
    badge({ good: "pass", bad: "fail" }[outcome] ?? "skipped", outcome);
  const culprit = commits?.find(({ commit }) => commit === firstBad);
  return section("h2", "Commits", "In the order tried.",
    firstBad && el("p.callout.fail", el("code", firstBad), " ", el("b", culprit?.subject)),
    candidates?.length > 0 && el("div.callout.inconclusive",
      "Skipped commits hide the answer. It is one of:",
      el("ul.notes.code", candidates.map((hash) => el("li", hash)))),
    table([
      { title: "Outcome", kind: "tight", cell: outcomeBadge },
      { title: "Commit", kind: "code.tight", cell: ({ commit }) => shortHash(commit) },
      {
        title: "Subject",
        cell: (one) => [
          one === culprit ? el("b", one.subject, " ← first bad") : one.subject,
          one.reason && el("div.detail", one.reason),
        ],
      },
    ], commits ?? []));
}
