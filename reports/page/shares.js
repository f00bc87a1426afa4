// The map of how much of its limits each block used at each checked step.

// [greatest share, tone, legend]
const SHARE_LEVELS = [
  [0.01, "level0", "≤ 0.01"], [0.1, "level1", "≤ 0.1"], [0.5, "level2", "≤ 0.5"],
  [1, "level3", "≤ 1"], [100, "level4", "over the limit"], [Infinity, "level5", "over 100 times"],
];

// The worst of a block's shares at the indices [first, end), and its index as `step`.
function worstShare(row, first, end) {
  let worst = { step: first, share: null };
  for (let step = first; step < end; ++step) {
    if (row[step] == null) continue;
    const share = toNumber(row[step]);
    if (Number.isNaN(share)) return { step, share };
    if (worst.share === null || share > worst.share) worst = { step, share };
  }
  return worst;
}

function shareTone(share) {
  if (share === null) return "unchecked";
  return (SHARE_LEVELS.find(([greatest]) => share <= greatest) ?? SHARE_LEVELS.at(-1))[1];
}

// Keeps the end, which tells blocks apart.
function shortened(name, length) {
  return name.length > length ? `…${name.slice(1 - length)}` : name;
}

function sharesView({ blocks, steps, values }, rowHeight, width) {
  const longest = largest(blocks.map((name) => name.length));
  const left = Math.min(width * 0.42, 12 + 6.7 * Math.max(4, longest));
  // Steps that would be thinner than four pixels share a column, which shows their worst.
  const stride = Math.ceil(steps.length / Math.max(1, Math.floor((width - left) / 4)));
  const columns = Math.ceil(steps.length / stride);
  const cellWidth = Math.min(110, (width - left) / columns);
  const cells = blocks.map((_, row) => Array.from({ length: columns }, (__, column) => {
    const worst = worstShare(values[row], column * stride, (column + 1) * stride);
    return {
      ...worst,
      tone: shareTone(worst.share),
      x: left + column * cellWidth,
      y: 20 + row * rowHeight,
      width: cellWidth - (cellWidth > 8 ? 2 : 0),
      height: rowHeight - (rowHeight > 8 ? 2 : 0),
    };
  }));
  const figureIn = ({ x, y, width: across, height, share, tone }) => share !== null &&
    label(x + across / 2, y + height / 2, "middle", describeShare(share), `on ${tone}`);
  const columnsPerLabel = Math.ceil((14 + 7 * String(steps.at(-1)).length) / cellWidth);
  const place = (row, column) => [clamp(row, 0, blocks.length - 1), clamp(column, 0, columns - 1)];
  return {
    shapes: [
      boxes(cells.flat()),
      cellWidth >= 40 && rowHeight >= 16 && cells.flat().map(figureIn),
      label(left - 8, 9, "end", "step"),
      cells[0].map(({ x }, column) => column % columnsPerLabel === 0 && (column === 0 ||
        x + cellWidth * columnsPerLabel <= width + 1) &&
        label(x + cellWidth / 2, 9, "middle", steps[column * stride])),
      blocks.map((name, row) => row % Math.ceil(13 / rowHeight) === 0 &&
        label(left - 8, 19 + (row + 0.5) * rowHeight, "end",
          shortened(name, Math.round((left - 12) / 6.7)), "code")),
    ],
    locate: (x, y) => place(Math.floor((y - 20) / rowHeight), Math.floor((x - left) / cellWidth)),
    move: (from, dx, dy) => (from ? place(from[0] + dy, from[1] + dx) : [0, 0]),
    describe([row, column]) {
      const { step, share } = cells[row][column];
      const tooltip = tooltipTable(`${blocks[row]}, ${describeStep(steps[step])}`, [
        share === null ? ["not compared"] : ["worst share of a limit", describeNumber(share, 3)],
      ]);
      return { ...boxMark(cells[row][column]), tooltip };
    },
  };
}

function sharesMap({ shares }) {
  if (!(shares?.blocks.length > 0 && shares.steps.length > 0)) return null;
  const rowHeight = clamp(Math.floor(560 / shares.blocks.length), 3, 21);
  const title = "Share of the limit, by block and step";
  const figure = new Figure("shares", title, 24 + rowHeight * shares.blocks.length,
    (width) => sharesView(shares, rowHeight, width));
  return section("h3", title, null, figure.node,
    legend(SHARE_LEVELS.map(([, tone, text]) => [tone, text])));
}
