// A vertical scale maps a value to pixels between `bottom` and `top`, and has ticks [y, label].

// Multiples of 1, 2 or 5 times a power of ten.
function roundTicks(low, high, count, leastGap = 0) {
  const rough = Math.max(high / count - low / count, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const ticks = Array.from({ length: count + 1 }, (_, i) => (Math.ceil(low / gap) + i) * gap);
  return ticks.filter((tick) => tick <= high);
}

function describeTick(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(6));
  if (size >= 1e6 || (size < 1e-3 && size > 0)) return rounded.toExponential().replace("e+", "e");
  return String(rounded);
}

function extentOf(values) {
  return [-largest(values.map((value) => -value)), largest(values)];
}

function linearScale(values, bottom, top, describe = describeTick) {
  let [low, high] = values.length > 0 ? extentOf(values) : [0, 1];
  // A flat line gets some room around it.
  if (high - low <= Math.max(Math.abs(high) * 1e-5, 1e-300)) {
    const room = Math.abs(high) * 0.01;
    [low, high] = room > 1e-300 ? [low - room, high + room] : [0, 1];
    [low, high] = [Math.max(low, -Number.MAX_VALUE), Math.min(high, Number.MAX_VALUE)];
  }
  // Halved, since the distance between two finite values can overflow.
  const toY = (value) => bottom + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (top - bottom);
  const ticks = roundTicks(low, high, Math.round((bottom - top) / 22));
  return { toY, ticks: ticks.map((tick) => [toY(tick), describe(tick)]) };
}

// A linear scale that starts at zero, for amounts.
function amountScale(describe) {
  return (values, bottom, top) => linearScale([0, ...values], bottom, top, describe);
}

// Zero has no logarithm, so it gets a row of its own under the least power of ten.
function logScale(values, bottom, top) {
  const positive = values.filter((value) => value > 0);
  const [least, greatest] = positive.length > 0 ? extentOf(positive) : [1e-9, 1e-6];
  const low = Math.floor(Math.log10(least));
  const high = Math.max(low + 1, Math.ceil(Math.log10(greatest)));
  const hasZero = positive.length < values.length;
  const floor = hasZero ? bottom - 14 : bottom;
  const yOfPower = (power) => floor + ((power - low) / (high - low)) * (top - floor);
  const ticks = hasZero ? [[bottom, "0"]] : [];
  const stride = Math.ceil((high - low) / Math.floor((floor - top) / 18));
  for (let power = high; power >= low; power -= stride) {
    ticks.push([yOfPower(power), power === 0 ? "1" : `1e${power}`]);
  }
  return { toY: (value) => (value > 0 ? yOfPower(Math.log10(value)) : bottom), ticks };
}
