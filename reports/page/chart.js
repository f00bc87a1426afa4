// Panels stacked over one axis of steps or ranks, with a shared cursor and zoom.
// A chart is {label, unit, panels, tooltip(x)}.

const PANEL_GAP = 28;
const AXIS_HEIGHT = 22;
const AXIS_WIDTH = 50;

function chartHeight(panels) {
  return panels.reduce((sum, panel) => sum + PANEL_GAP + panel.height, AXIS_HEIGHT);
}

function seriesIn(panels) {
  return panels.flatMap((panel) => panel.lines.map((line) => line.series))
    .filter(({ xs }) => xs.length > 0);
}

function horizontalAxis(range, width) {
  const [left, right] = [AXIS_WIDTH, Math.max(width - 2, AXIS_WIDTH + 40)];
  const [from, to] = range[0] < range[1] ? range : [range[0] - 1, range[1] + 1];
  const perUnit = (right - left - 16) / (to - from);
  const toX = (x) => left + 8 + (x - from) * perUnit;
  return { range, left, right, toX, fromX: (at) => from + (at - left - 8) / perUnit };
}

function axisLabels({ range, left, right, toX }, unit, y) {
  const room = 30 + 7 * describeCount(range[1]).length;
  const ticks = roundTicks(...range, Math.max(2, Math.floor((right - left) / room)), 1);
  return [
    label(left - 14, y, "end", unit),
    ticks.map((tick) => {
      const text = describeCount(tick + 0);
      return label(Math.min(toX(tick), right - 3.3 * text.length), y, "middle", text);
    }),
  ];
}

// The nearest x that has a point, on the given side of `x` or, for side 0, on either.
function nearestPoint(all, x, side, [from, to]) {
  let best = null;
  for (const { xs } of all) {
    const i = lowerBound(xs, x);
    for (const other of [xs[i - 1], xs[i], xs[i + 1]]) {
      if (!(other >= from && other <= to) || (side !== 0 && (other - x) * side <= 0)) continue;
      if (best === null || Math.abs(other - x) < Math.abs(best - x)) best = other;
    }
  }
  return best;
}

// Where many points share a pixel, the cursor goes to the one that stands out.
function greatestPoint(all, range) {
  let [best, greatest] = [null, -Infinity];
  for (const series of all) {
    const [first, end] = within(series, range);
    for (let i = first; i < end; ++i) {
      const size = Number.isFinite(series.ys[i]) ? series.ys[i] : Infinity;
      if (size > greatest) [best, greatest] = [series.xs[i], size];
    }
  }
  return best;
}

function chartView({ unit, panels, tooltip }, range, width) {
  const axis = horizontalAxis(range, width);
  const all = seriesIn(panels);
  const tops = panels.map((_, i) => chartHeight(panels.slice(0, i)) - AXIS_HEIGHT + PANEL_GAP);
  const drawn = panels.map((panel, i) => drawPanel(panel, axis, tops[i]));
  const bottom = chartHeight(panels) - AXIS_HEIGHT;
  const ringsAt = (x) => panels.map(({ lines }, i) => lines.length <= 10 && lines.map((line) => {
    const y = valueAt(line.series, x);
    return Number.isFinite(y) &&
      svg("circle", { class: line.tone, cx: axis.toX(x), cy: drawn[i].toY(y), r: 3.5 });
  }));
  return {
    axis,
    shapes: [drawn.map((panel) => panel.shapes), axisLabels(axis, unit, bottom + 12)],
    locate(at) {
      const around = [at - 2, at + 2].map((edge) => clamp(axis.fromX(edge), ...range));
      return greatestPoint(seriesIn(panels.slice(-1)), around) ??
        nearestPoint(all, clamp(axis.fromX(at), ...range), 0, range);
    },
    move(x, dx, dy) {
      if (x === null) return nearestPoint(all, range[0], 0, range);
      const stride = (dy * (range[1] - range[0])) / 20;
      return nearestPoint(all, clamp(x - stride, ...range), dx, range) ?? x;
    },
    describe: (x) => ({
      x: axis.toX(x),
      y: PANEL_GAP,
      mark: [svg("path", { d: `M${axis.toX(x)} ${PANEL_GAP}V${bottom}` }), ringsAt(x)],
      tooltip: tooltip(x),
    }),
  };
}

// Dragging or + narrows the range. A double click, - or Escape brings the whole back.
function addZoom(figure, zoomTo) {
  const { node } = figure;
  let start = null;
  node.addEventListener("pointerdown", (event) => {
    start = event.pointerType === "touch" || event.button !== 0 ? null : figure.pixelOf(event)[0];
    if (start !== null) node.setPointerCapture(event.pointerId);
  });
  node.addEventListener("pointermove", (event) => {
    if (start === null) return;
    const [x, end] = extentOf([start, figure.pixelOf(event)[0]]);
    figure.mark.append(svg("rect", { class: "selection", x, width: end - x, height: "100%" }));
  });
  node.addEventListener("pointerup", (event) => {
    const [from, to] = extentOf([start, figure.pixelOf(event)[0]]);
    if (start !== null && to - from > 6) zoomTo([from, to].map(figure.view.axis.fromX));
    start = null;
  });
  node.addEventListener("dblclick", () => zoomTo([-Infinity, Infinity]));
  node.addEventListener("keydown", ({ key }) => {
    if (key === "-" || key === "Escape") zoomTo([-Infinity, Infinity]);
    if (key !== "+") return;
    const [from, to] = figure.view.axis.range;
    const { place } = figure;
    const middle = place ?? (from + to) / 2;
    zoomTo([middle - (to - from) / 8, middle + (to - from) / 8]);
    figure.show(place);
  });
}

function chart(description) {
  const whole = extentOf(seriesIn(description.panels).flatMap(({ xs }) => [xs[0], xs.at(-1)]));
  let range = whole;
  const figure = new Figure("chart", description.label, chartHeight(description.panels),
    (width) => chartView(description, range, width));
  const zoomTo = ([from, to]) => {
    const wanted = [Math.floor(from), Math.ceil(to)].map((x) => clamp(x, ...whole));
    if (wanted[0] < wanted[1]) range = wanted;
    reset.hidden = range.every((x, i) => x === whole[i]);
    figure.redraw();
  };
  const reset = el("button.reset", { hidden: "", onclick: () => zoomTo(whole) }, "Show all");
  addZoom(figure, zoomTo);
  return el("div.zoomable", figure.node, reset);
}
