// A drawing that follows the width of the page, and shows values under the pointer or the keys.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function showTooltip(content, x, y) {
  const tooltip = fill(document.getElementById("tooltip"), content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const room = document.documentElement.clientWidth;
  const left = x + 16 + width < room ? x + 16 : Math.max(4, x - 16 - width);
  const top = y + 16 + height < innerHeight ? y + 16 : Math.max(4, y - 16 - height);
  tooltip.style.translate = `${left + scrollX}px ${top + scrollY}px`;
}

function hideTooltip() {
  document.getElementById("tooltip").hidden = true;
}

// A title over rows of cells.
function tooltipTable(title, rows) {
  const cells = present(rows.map((row) => row && el("tr", row.map((cell) => el("td", cell)))));
  return [el("b", title), el("table", cells)];
}

// draw(width) returns a view of the drawing:
//   shapes               its SVG elements
//   locate(x, y)         the place under a pixel
//   move(place, dx, dy)  the next place in a direction, or the first if `place` is null
//   describe(place)      {x, y, mark, tooltip}
class Figure {
  constructor(kind, label, height, draw) {
    this.draw = draw;
    this.place = null;
    // The cursor has a layer of its own, so that moving it repaints no curve.
    [this.canvas, this.mark] = ["canvas", "mark"].map((layer) =>
      svg("svg", { class: layer, width: "100%", height, "aria-hidden": "true" }));
    const point = (event) => this.view && this.show(this.view.locate(...this.pixelOf(event)));
    this.node = el(`div.figure.${kind}`, {
      tabindex: 0,
      role: "application",
      "aria-label": printable(`${label}. The arrow keys read its values.`),
      onpointermove: point,
      onpointerdown: point,
      // A finger leaves as soon as it is lifted, and its tooltip should stay.
      onpointerleave: ({ pointerType }) => pointerType === "touch" || this.show(null),
      onblur: () => this.show(null),
      onkeydown: (event) => this.press(event),
    }, this.canvas, this.mark);
    new ResizeObserver(() => this.redraw()).observe(this.node);
  }

  pixelOf({ clientX, clientY }) {
    const { left, top } = this.node.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  redraw() {
    if (this.node.clientWidth === 0) return;
    this.view = this.draw(this.node.clientWidth);
    if (this.place !== null) this.show(null);
    fill(this.canvas, this.view.shapes);
  }

  press(event) {
    if (event.key === "Escape") this.show(null);
    if (!Object.hasOwn(ARROWS, event.key) || event.altKey || !this.view) return;
    event.preventDefault();
    this.show(this.view.move(this.place, ...ARROWS[event.key]));
  }

  show(place) {
    this.place = place ?? null;
    if (this.place === null) {
      fill(this.mark);
      return hideTooltip();
    }
    const { x, y, mark, tooltip } = this.view.describe(place);
    const { left, top } = this.node.getBoundingClientRect();
    fill(this.mark, mark);
    showTooltip(tooltip, left + x, top + y);
  }
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function label(x, y, anchor, text, kind) {
  return svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
}

// Many boxes {x, y, width, height, tone} as one path for each tone, which is far quicker to draw.
function boxes(all) {
  const outline = ({ x, y, width, height }) =>
    `M${x.toFixed(1)} ${y}h${width.toFixed(1)}v${height}h${-width.toFixed(1)}z`;
  return [...groupBy(all, (box) => box.tone)].map(([tone, alike]) =>
    svg("path", { class: `box ${tone}`, d: alike.map(outline).join("") }));
}

function boxMark({ x, y, width, height }) {
  return { x: x + width / 2, y: y + height / 2, mark: svg("rect", { x, y, width, height }) };
}
