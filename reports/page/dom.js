// Building elements. Strings only ever become text nodes, so nothing in a result is read as markup.

// Children may be nested lists. Those that are null, undefined, false or "" are left out.
function present(children) {
  return children.flat(Infinity).filter((child) => ![null, undefined, false, ""].includes(child));
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of present(children)) {
    node.append(child instanceof Node ? child : printable(String(child)));
  }
  return node;
}

function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.replace(/^on/, ""), value);
    else if (value != null) node.setAttribute(name, value);
  }
  return node;
}

// el("td.number", {title: "..."}, children...). The attributes are optional.
function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const node = withAttributes(document.createElement(tag), attributes);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, rest);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(withAttributes(node, attributes), children);
}

// A titled part of the page, or null where it has no content.
function section(tag, title, hint, ...content) {
  if (present(content).length === 0) return null;
  return el("section", el("div.title", el(tag, title), hint && el("span.hint", hint)), content);
}

// Its content is built when it is first opened.
function folded(summary, build) {
  const details = el("details", el("summary", summary));
  details.addEventListener("toggle", () => details.append(build()), { once: true });
  return details;
}

// [term, value] pairs. Those without a value are left out.
function facts(pairs) {
  const known = pairs.filter(([, value]) => present([value]).length > 0);
  return el("dl.facts", known.map(([term, value]) =>
    el("div", el("dt", term), " ", el("dd", value))));
}

function legend(entries) {
  return el("div.legend", entries.map(([tone, text]) => el("span", swatch(tone), text)));
}

function swatch(tone) {
  return el(`i.swatch.${tone}`);
}

// A verdict or an outcome, which has a sign as well as a colour.
function badge(tone, text) {
  const sign = { pass: "✓", fail: "✕", skipped: "–" }[tone] ?? "!";
  return el(`span.badge.${tone}`, el("i", { "aria-hidden": "true" }, sign), text);
}

// A shell line. The button copies what is shown, so control characters never reach a terminal.
function commandLine(command) {
  const code = el("code", command);
  const copy = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      fill(button, "Copied");
    } catch {
      fill(button, "Selected");
    }
  };
  const button = el("button", { onclick: copy }, "Copy");
  return el("div.command", code, button);
}
