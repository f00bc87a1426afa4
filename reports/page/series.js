// A series is {xs, ys}, with xs ascending. Any y may be NaN or infinite.

function seriesOf(pairs) {
  const xs = new Float64Array(pairs?.length ?? 0);
  const ys = new Float64Array(xs.length);
  for (let i = 0; i < xs.length; ++i) {
    xs[i] = pairs[i][0];
    ys[i] = toNumber(pairs[i][1]);
  }
  return { xs, ys };
}

// The first index whose x is not less than this one.
function lowerBound(xs, x) {
  let low = 0;
  for (let high = xs.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (xs[middle] < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Undefined where the series has no point at x.
function valueAt({ xs, ys }, x) {
  const i = lowerBound(xs, x);
  return xs[i] === x ? ys[i] : undefined;
}

// The indices [first, end) of the points with from <= x <= to. Every x is a whole number.
function within({ xs }, [from, to]) {
  return [lowerBound(xs, from), lowerBound(xs, Math.floor(to) + 1)];
}

function sameSeries(a, b) {
  const same = (y, i) => Object.is(y, b.ys[i]) && a.xs[i] === b.xs[i];
  return a.xs.length === b.xs.length && a.ys.every(same);
}

function distinctSeries(all) {
  const byEnd = groupBy(all.filter(({ xs }) => xs.length > 0), ({ ys }) => ys.at(-1));
  return [...byEnd.values()].flatMap((alike) =>
    alike.filter((one, i) => alike.findIndex((other) => sameSeries(one, other)) === i));
}

// combine(a's y, b's y) at each x that both have.
function zipSeries(a, b, combine) {
  const xs = new Float64Array(Math.min(a.xs.length, b.xs.length));
  const ys = new Float64Array(xs.length);
  let count = 0;
  for (let i = 0, j = 0; i < a.xs.length; ++i) {
    while (b.xs[j] < a.xs[i]) ++j;
    if (b.xs[j] !== a.xs[i]) continue;
    xs[count] = a.xs[i];
    ys[count++] = combine(a.ys[i], b.ys[j]);
  }
  return { xs: xs.subarray(0, count), ys: ys.subarray(0, count) };
}

function relativeDifference(value, reference) {
  if (value === reference && Number.isFinite(value)) return 0;
  return Math.abs(value - reference) / Math.abs(reference);
}

// The points to draw, as [x, y], with one more on either side of the range. Each of the buckets
// keeps its least and greatest value, so spikes survive, and its first that is not finite.
function thinned(series, range, buckets) {
  const { xs, ys } = series;
  const [first, end] = within(series, range);
  const span = Math.max(1, (range[1] - range[0]) / buckets);
  const kept = [first - 1];
  for (let i = first; i < end; ) {
    let [least, greatest, broken] = [-1, -1, -1];
    const start = i;
    for (; i < end && (i === start || xs[i] < xs[start] + span); ++i) {
      if (!Number.isFinite(ys[i])) {
        if (broken < 0) broken = i;
        continue;
      }
      if (least < 0 || ys[i] < ys[least]) least = i;
      if (greatest < 0 || ys[i] >= ys[greatest]) greatest = i;
    }
    kept.push(...[least, greatest, broken].sort((a, b) => a - b));
  }
  kept.push(end);
  return kept.filter((i, at) => i >= 0 && i < xs.length && i !== kept[at - 1])
    .map((i) => [xs[i], ys[i]]);
}
