// What went wrong in a case, and how close the rest came.

const CAUSES_AT_FIRST = 5;

function placeOf({ step, check, ranks }) {
  const who = ranks?.length > 0 && describeRanks(ranks);
  return present([describeStep(step), check, who]).join(" · ");
}

// The message, with the name of its tensor or site set apart.
function messageOf({ message, tensor, site }) {
  const name = [tensor, site].find((one) => one && message.includes(one));
  if (!name) return message;
  const at = message.indexOf(name);
  return [message.slice(0, at), el("code", name), message.slice(at + name.length)];
}

function findingLine(finding) {
  return [el("span.place", placeOf(finding)), " ", messageOf(finding)];
}

function causeItem({ cause, consequences }) {
  const [error, limit] = [toNumber(cause.error), toNumber(cause.limit)];
  const times = error / limit;
  const measured = Number.isFinite(times) && `${describeShare(times)} × the ${cause.rule} limit`;
  return el("li",
    el("div.place", placeOf(cause), measured && ` · ${measured}`),
    el("div.message", messageOf(cause)),
    cause.patterns?.length > 0 && el("div.chips", cause.patterns.map((text) => el("span", text))),
    consequences.length > 0 && folded(counted(consequences.length, "consequence"), () =>
      el("ul.consequences", consequences.map((one) => el("li", findingLine(one))))));
}

function findingsList({ findings, findings_omitted: omitted }) {
  if (findings.length === 0) return null;
  const causes = causesOf(findings);
  const list = (some) => el("ol.causes", some.map(causeItem));
  const later = causes.slice(CAUSES_AT_FIRST);
  return section("h3", "Findings", "Earliest cause first.",
    list(causes.slice(0, CAUSES_AT_FIRST)),
    later.length > 0 && folded(`${describeCount(later.length)} more`, () => list(later)),
    omitted > 0 && el("p.hint", `The result leaves out ${counted(omitted, "later finding")}.`));
}

function marginsTable({ margins }) {
  const figure = (value) => describeNumber(toNumber(value), 2);
  return section("h3", "Closest to each limit", null, table([
    { title: "Rule", kind: "tight", cell: (margin) => margin.rule },
    { title: "Share", kind: "tight", cell: (margin) => shareBar(margin.share) },
    { title: "Error", kind: "number.wide", cell: (margin) => figure(margin.error) },
    { title: "Limit", kind: "number.wide", cell: (margin) => figure(margin.limit) },
    { title: "Step", kind: "number", cell: (margin) => margin.step },
    { title: "Check", kind: "tight.wide", cell: (margin) => margin.check },
    { title: "Tensor", kind: "code.wide", cell: (margin) => margin.tensor ?? margin.site },
  ], margins));
}

function agreementTable({ agreement }) {
  // Agreement among nothing is no agreement.
  const tally = (field) => (row) => {
    if (row[field] > 0) return badge("fail", `${describeCount(row[field])} wrong`);
    return row.checked > 0 ? badge("pass", "agree") : null;
  };
  return section("h3", "Dtypes and shapes", null, table([
    { title: "Kind", kind: "tight", cell: (row) => row.kind },
    { title: "Checked", kind: "number", cell: (row) => describeCount(row.checked) },
    { title: "Seen in", kind: "code.tight", cell: (row) => row.dtypes.join(", ") },
    { title: "Dtypes", kind: "tight", cell: tally("wrong_dtype") },
    { title: "Shapes", kind: "tight", cell: tally("wrong_shape") },
  ], agreement ?? []));
}
