// What each pipeline rank does during one training step.

const VERBS = {
  F: ["forward", "forward"],
  B: ["backward", "backward"],
  I: ["input", "input gradient"],
  W: ["weight", "weight gradient"],
};

// "2F0" is stage 2's forward pass of microbatch 0.
function readActions(row) {
  const actions = row.map(([name, start, end]) => {
    const [, stage, verb, microbatch] = /^(\d+)([FBIW])(\d+)$/.exec(name) ?? [];
    return { name, start, end, stage, verb, microbatch };
  });
  // Every other stage of a rank is drawn darker.
  const stages = [...new Set(actions.map((action) => action.stage))];
  return actions.map((action) => {
    const shade = stages.indexOf(action.stage) % 2 === 1 ? " later" : "";
    return { ...action, tone: action.verb ? VERBS[action.verb][0] + shade : "unchecked" };
  });
}

function idleShare(actions) {
  return Math.max(0, actions.reduce((idle, { start, end }) => idle - (end - start), 1));
}

function actionTooltip({ name, start, end, stage, verb, microbatch }, rank) {
  return tooltipTable(`${name} on pipeline rank ${rank}`, [
    verb && [VERBS[verb][1], `stage ${stage}, microbatch ${microbatch}`],
    ["part of the step", `${describePercent(start)} to ${describePercent(end)}`],
  ]);
}

function timelineView(ranks, rowHeight, width) {
  const [left, right] = [36, Math.max(width - 46, 60)];
  const middleOf = (rank) => 19 + (rank + 0.5) * rowHeight;
  const rows = ranks.map((actions, rank) => actions.map((action) => {
    const across = (action.end - action.start) * (right - left);
    const [x, y] = [left + action.start * (right - left), 20 + rank * rowHeight];
    return { ...action, x, y, width: across > 3 ? across - 1 : across, height: rowHeight - 2 };
  }));
  const nearest = (rank, x) => {
    const passed = rows[rank].findLastIndex((box) => box.x <= x);
    return rows[rank].length > 0 ? [rank, Math.max(0, passed)] : null;
  };
  const track = { x: left, width: right - left, height: rowHeight - 2, tone: "idle" };
  const lastRank = rows.length - 1;
  return {
    shapes: [
      boxes(rows.map((_, rank) => ({ ...track, y: 20 + rank * rowHeight }))),
      boxes(rows.flat()),
      rowHeight >= 16 && rows.flat().map(({ x, y, width: across, height, microbatch, tone }) =>
        across >= 1 + 7 * microbatch?.length &&
        label(x + across / 2, y + height / 2, "middle", microbatch, `on ${tone}`)),
      label(left - 8, 9, "end", "rank"),
      label(width - 2, 9, "end", "idle"),
      ranks.map((actions, rank) => rank % Math.ceil(13 / rowHeight) === 0 && [
        label(left - 8, middleOf(rank), "end", rank),
        label(width - 2, middleOf(rank), "end", describePercent(idleShare(actions))),
      ]),
    ],
    locate: (x, y) => nearest(clamp(Math.floor((y - 20) / rowHeight), 0, lastRank), x),
    move(from, dx, dy) {
      if (!from) return nearest(0, 0);
      const [rank, index] = from;
      if (dy !== 0) return nearest(clamp(rank + dy, 0, lastRank), rows[rank][index].x);
      return [rank, clamp(index + dx, 0, rows[rank].length - 1)];
    },
    describe: ([rank, index]) =>
      ({ ...boxMark(rows[rank][index]), tooltip: actionTooltip(rows[rank][index], rank) }),
  };
}

function timeline(one) {
  if (!(one.timeline?.length > 0)) return null;
  const ranks = one.timeline.map(readActions);
  const rowHeight = clamp(Math.floor(440 / ranks.length), 5, 24);
  const figure = new Figure("timeline", "Pipeline timeline", 22 + rowHeight * ranks.length,
    (width) => timelineView(ranks, rowHeight, width));
  const actions = ranks.flat();
  const entries = Object.keys(VERBS).filter((verb) => actions.some((one) => one.verb === verb));
  const shaded = actions.some(({ tone }) => tone.endsWith("later"));
  return section("h3", "Pipeline timeline",
    "One step, modelled: products cost their FLOPs, and transfers are free.", figure.node,
    legend([...entries.map((verb) => VERBS[verb]),
      ...(shaded ? [["forward.later", "darker: every other stage of a rank"]] : [])]));
}
