// Numbers and names as people read them.

const ABSENT = "–";

// Control characters, and those that reorder the text around them, are spelled out.
function printable(text) {
  const hidden = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hidden, (character) => {
    const hex = character.charCodeAt(0).toString(16);
    return character < "\x80" ? `\\x${hex.padStart(2, "0")}` : `\\u${hex.padStart(4, "0")}`;
  });
}

// JSON has no numbers that are not finite, so a result spells them.
function toNumber(value) {
  if (typeof value === "number") return value;
  return value === "inf" ? Infinity : value === "-inf" ? -Infinity : NaN;
}

function describeNumber(value, digits) {
  if (Number.isNaN(value)) return "nan";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  if (value === 0) return "0";
  const size = Math.abs(value);
  if (size < 1e-3 || size >= 1e6) return value.toExponential(digits - 1).replace("e+", "e");
  return size >= 10 ** digits - 0.5 ? value.toFixed(0) : value.toPrecision(digits);
}

function describeShare(share) {
  if (share > 0 && share < 0.01) return "<0.01";
  return share < 10 ? share.toFixed(2) : describeNumber(share, 2);
}

function describeCount(count) {
  return count.toLocaleString("en-US");
}

function counted(count, noun) {
  return `${describeCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function describePercent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

function describeBytes(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; bytes /= 1000) ++unit;
  return `${Number(bytes.toPrecision(3))} ${units[unit]}`;
}

function describeSeconds(seconds) {
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

function describeStep(step) {
  return step === 0 ? "before step 1" : `step ${describeCount(step)}`;
}

// "0–3, 8", cut short where it would fill the page.
function describeRuns(ascending, mostRuns = 6) {
  const parts = [];
  for (let first = 0, last = 0; first < ascending.length; first = ++last) {
    if (parts.length === mostRuns) {
      return `${parts.join(", ")} and ${describeCount(ascending.length - first)} more`;
    }
    while (ascending[last + 1] === ascending[last] + 1) ++last;
    if (last - first < 2) last = first;
    parts.push(last === first ? ascending[first] : `${ascending[first]}–${ascending[last]}`);
  }
  return parts.join(", ");
}

// Each span is [first step, last step].
function describeSpans(spans, most = 6) {
  if (spans.length === 0) return "";
  const text = spans.slice(0, most)
    .map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  const rest = spans.slice(most).reduce((sum, [first, last]) => sum + last - first + 1, 0);
  const noun = spans.length === 1 && spans[0][0] === spans[0][1] ? "step" : "steps";
  return `${noun} ${text}${rest > 0 ? ` and ${describeCount(rest)} more` : ""}`;
}

function describeRanks(ranks) {
  return `${ranks.length === 1 ? "rank" : "ranks"} ${describeRuns(ranks)}`;
}

function describeSetting(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}
