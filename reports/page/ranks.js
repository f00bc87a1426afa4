// A plan's bubble, memory and traffic, rank by rank.

function bytesSent(rank) {
  return Object.values(rank.sent_bytes).reduce((sum, bytes) => sum + bytes, 0);
}

// [title, figure of a rank, its text]
const RANK_FIGURES = [
  ["Bubble", (rank) => rank.bubble, describePercent],
  ["Peak memory", (rank) => rank.peak_bytes, describeBytes],
  ["Sent", bytesSent, describeBytes],
];

function rankTooltip(rank) {
  return tooltipTable(`Rank ${rank.rank}`, [
    ...RANK_FIGURES.map(([title, of, describe]) => [title.toLowerCase(), describe(of(rank))]),
    ...Object.entries(rank.sent_bytes).map(([group, sent]) => [`in ${group}`, describeBytes(sent)]),
  ]);
}

function rankCharts(ranks) {
  const byNumber = new Map(ranks.map((rank) => [rank.rank, rank]));
  return el("div.charts.even", RANK_FIGURES.map(([title, of, describe]) => {
    const lines = [{ series: seriesOf(ranks.map((rank) => [rank.rank, of(rank)])), tone: "own0" }];
    return chart({
      label: `${title} of each rank`,
      unit: "rank",
      panels: [{ title, height: 120, scale: amountScale(describe), lines }],
      tooltip: (number) => rankTooltip(byNumber.get(number)),
    });
  }));
}

// One row for all the ranks whose figures are equal.
function ranksTable(ranks) {
  const figuresOf = (rank) => JSON.stringify([rank.bubble, rank.peak_bytes, rank.sent_bytes]);
  const alike = [...groupBy(ranks, figuresOf).values()];
  const groups = new Set(alike.flatMap(([rank]) => Object.keys(rank.sent_bytes)));
  const sentIn = (group) => ([{ sent_bytes: sent }]) =>
    Object.hasOwn(sent, group) ? describeBytes(sent[group]) : null;
  return table([
    { title: "Ranks", kind: "tight", cell: (some) => describeRuns(some.map((one) => one.rank), 3) },
    { title: "Count", kind: "number.wide", cell: (some) => describeCount(some.length) },
    ...RANK_FIGURES.map(([title, of, describe]) =>
      ({ title, kind: "number", cell: ([rank]) => describe(of(rank)) })),
    ...[...groups].map((group) =>
      ({ title: `in ${group}`, kind: "number.wide", cell: sentIn(group) })),
  ], alike);
}

function ranksSection({ ranks }) {
  if (!(ranks?.length > 0)) return null;
  const ascending = [...ranks].sort((a, b) => a.rank - b.rank);
  return section("h3", counted(ranks.length, "rank"), "Ranks with equal figures share a row.",
    rankCharts(ascending), ranksTable(ascending));
}
