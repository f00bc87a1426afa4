// Everything about one case. Only the chosen case is built, however many there are.

function evidenceOf({ verdict, evidence }) {
  if (verdict === "skipped" || !evidence) return null;
  return el(evidence === "tensors" ? "span" : "span.weak", evidence);
}

// How many of its steps the evidence covers.
function stepsJudged({ evidence, coverage }) {
  const spans = evidence === "tensors" ? coverage?.by_tensors : coverage?.by_curves;
  const count = spans?.reduce((sum, [first, last]) => sum + last - first + 1, 0);
  return coverage?.steps > 0 &&
    el("span.hint", ` at ${describeCount(count)} of ${counted(coverage.steps, "step")}`);
}

// Axes of size 1, their methods, and options that are off say nothing.
function layoutChips(layout) {
  const idle = layout.pp === 1 ? ["schedule"] : [];
  if (layout.cp === 1) idle.push("cp_method");
  const used = Object.entries(layout).filter(([key, value]) =>
    ![1, 0, false, null].includes(value) && !idle.includes(key));
  return used.length > 0 && el("div.chips", used.map(([key, value]) =>
    el("span", value === true ? key : [el("small", key), " ", describeSetting(value)])));
}

function neighbourLinks(one, { listed }) {
  const at = listed.indexOf(one);
  const link = (other, text) => other && el("a", { href: `#case-${other.index + 1}` }, text);
  return listed.length > 1 && el("nav", { "aria-label": "Cases" },
    link(listed[at - 1], "← Previous"),
    el("span.hint", `${describeCount(at + 1)} of ${describeCount(listed.length)}`),
    link(listed[at + 1], "Next →"));
}

function caseHeading(one, result) {
  return el("header",
    el("div.title", badge(one.verdict, one.verdict), el("h2.name", one.name),
      neighbourLinks(one, result)),
    layoutChips(one.layout),
    facts([
      ["evidence", evidenceOf(one)],
      ...coverageOf(one),
      ["seed", one.seed],
      ["digest", one.digest && el("code", one.digest)],
      ["time", one.seconds > 0 && describeSeconds(one.seconds)],
      ["traces", one.traces && el("code", one.traces)],
    ]));
}

function caseDetails(one, result) {
  const notes = notesOf(one);
  const pair = present([sharesMap(one), agreementTable(one)]);
  return [
    caseHeading(one, result),
    one.reason && el(`p.callout.${one.verdict}`, one.reason),
    findingsList(one),
    one.output &&
      section("h3", "The trainer's last lines", null, el("pre", { tabindex: 0 }, one.output)),
    one.command && section("h3", "Reproduce", null, commandLine(one.command)),
    caseCurves(one, result),
    pair.length > 0 && el("div.pair", pair),
    timeline(one),
    ranksSection(one),
    marginsTable(one),
    section("h3", "Not exercised", null,
      notes.length > 0 && el("ul.notes", notes.map((note) => el("li", note)))),
  ];
}
