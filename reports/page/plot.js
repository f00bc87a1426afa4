// One panel of a chart: {height, scale, title, lines: [{series, tone}], band, marks}.
// `band` is a series of limits, and `marks` a series of points to single out. Both are optional.

// Lines of one tone share these, so a crowd of passes is drawn coarsely and a lone failure finely.
const BUCKETS_PER_TONE = 12000;
const MOST_THICK_POINTS = 600;
const MOST_DOTTED_POINTS = 24;

function pixel(x, y) {
  return `${Math.round(10 * x) / 10} ${Math.round(10 * y) / 10}`;
}

// A line breaks at a value that is not finite. "h0" shows a point that has no neighbour.
function linePath(points, toX, toY) {
  let drawing = false;
  return points.map(([x, y]) => {
    const joined = drawing;
    drawing = Number.isFinite(y);
    if (!drawing) return "";
    return joined ? `L${pixel(toX(x), toY(y))}` : `M${pixel(toX(x), toY(y))}h0`;
  }).join("");
}

function dotsPath(points, toX, toY) {
  const finite = points.filter(([, y]) => Number.isFinite(y));
  return finite.map(([x, y]) => `M${pixel(toX(x), toY(y))}h0`).join("");
}

// Lines that cover one another are drawn once. Browsers paint lines of one pixel far faster than
// thicker ones, so long or many lines are that thin.
function lineShapes(lines, toX, toY) {
  const thin = lines.reduce((sum, { points }) => sum + points.length, 0) > MOST_THICK_POINTS;
  return [...groupBy(lines, (line) => line.tone)].map(([tone, alike]) => {
    const dotted = alike.filter(({ points }) => points.length <= (thin ? 1 : MOST_DOTTED_POINTS));
    const path = (kind, some, trace) => svg("path", {
      class: `${kind} ${tone}`,
      d: [...new Set(some.map(({ points }) => trace(points, toX, toY)))].join(""),
    });
    return [path(thin ? "line hair" : "line", alike, linePath), path("dots", dotted, dotsPath)];
  });
}

// The area under the limits. Where a limit is infinite, nothing was judged.
function bandShapes(points, { toX, left, right }, toY, bottom, top) {
  const runs = [];
  for (const [i, [x, limit]] of points.entries()) {
    const judged = Number.isFinite(limit);
    const y = judged ? toY(limit) : top;
    if (runs.at(-1)?.judged !== judged) {
      const edge = i === 0 ? Math.max(left, toX(x) - 8) : (toX(points[i - 1][0]) + toX(x)) / 2;
      runs.push({ judged, from: edge, corners: [[edge, y]] });
    }
    runs.at(-1).corners.push([toX(x), y]);
  }
  return runs.map(({ judged, from, corners }, i) => {
    const to = runs[i + 1]?.from ?? Math.min(right, corners.at(-1)[0] + 8);
    const edge = [...corners, [to, corners.at(-1)[1]]].map((at) => pixel(...at)).join("L");
    const area = `M${pixel(from, bottom)}L${edge}L${pixel(to, bottom)}z`;
    return [
      svg("path", { class: judged ? "band" : "unjudged", d: area }),
      judged && svg("path", { class: "limit", d: `M${edge}` }),
      !judged && to - from > 110 && label(to - 4, bottom - 8, "end", "no limit per step"),
    ];
  });
}

// Crosses along the top edge, where values are not finite.
function brokenShapes(points, { toX, right }, top) {
  const broken = points.filter(([, y]) => !Number.isFinite(y));
  if (broken.length === 0) return null;
  const places = new Map(broken.map(([x]) => [Math.round(toX(x) / 8), toX(x)]));
  const crosses = [...places.values()].map((x) => `M${pixel(x - 3, top - 3)}l6 6m0 -6l-6 6`);
  const names = new Set(broken.map(([, y]) => describeNumber(y)));
  return [
    svg("path", { class: "broken", d: crosses.join("") }),
    label(right, top - 13, "end", `✕ ${[...names].join(", ")}`, "broken"),
  ];
}

// Returns {shapes, toY}. `axis` is {range, toX, left, right}.
function drawPanel(panel, axis, top) {
  const { range, toX, left, right } = axis;
  const bottom = top + panel.height;
  const thin = (series, among = 1) =>
    (series ? thinned(series, range, clamp(BUCKETS_PER_TONE / among, 16, right - left)) : []);
  const inRange = (points) => points.filter(([x]) => x >= range[0] && x <= range[1]);
  const lines = [...groupBy(panel.lines, (line) => line.tone)].flatMap(([tone, alike]) =>
    alike.map(({ series }) => ({ tone, points: thin(series, alike.length) })));
  const band = thin(panel.band);
  const drawn = inRange(lines.flatMap((line) => line.points));
  const values = [...drawn, ...inRange(band)].map(([, y]) => y).filter(Number.isFinite);
  const scale = panel.scale(values, bottom - 4, top + 4);
  const toY = (value) => clamp(scale.toY(value), -1e5, 1e5);

  const [width, height] = [right - left, panel.height];
  const frame = { x: left, y: top, width, height, viewBox: `${left} ${top} ${width} ${height}` };
  const shapes = [
    label(left, top - 10, "start", panel.title, "caption"),
    scale.ticks.map(([y, text]) => [
      svg("path", { class: "grid", d: `M${left} ${Math.round(y) + 0.5}H${right}` }),
      label(left - 6, y, "end", text),
    ]),
    // An inner svg clips what a zoom leaves outside.
    svg("svg", frame, bandShapes(band, axis, toY, bottom, top), lineShapes(lines, toX, toY),
      svg("path", { class: "dots over", d: dotsPath(thin(panel.marks), toX, toY) })),
    brokenShapes(drawn, axis, top + 3),
  ];
  return { shapes, toY };
}
