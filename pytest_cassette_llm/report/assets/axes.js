// The frame of a plot: its two axes, their grid and their labels.

const PLOT_HEIGHT = 270;
const MARGIN = { left: 56, right: 14, top: 10, bottom: 40 };

/** Return the least and the greatest value. `Math.min(...values)` fails on a very long list. */
function extent(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/** Return an axis with round ticks. Its `share` says how far along it a value lies, from 0 to 1. */
function linearAxis(low, high, title, format, leastStep = 1) {
  const rough = Math.max((high - low) / 6, leastStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= rough);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  const share = (value) => (value / step - first) / (last - first);
  return { share, ticks, format, low: first * step, high: last * step, title };
}

/** Return an axis for token counts, logarithmic if a linear one would crowd the small ones. */
function tokenAxis(counts, title) {
  const [low, high] = extent(counts);
  if (high / low <= 40) return linearAxis(0, high, title, short);
  const [from, to] = [Math.floor(Math.log10(low)), Math.log10(high * 1.3)];
  const ticks = Array.from({ length: Math.floor(to) - from + 1 }, (_, i) => 10 ** (from + i));
  const share = (value) => (Math.log10(Math.max(value, 0.1)) - from) / (to - from);
  return { share, ticks, format: short, low: 10 ** from, high: 10 ** to, title: `${title} (log scale)` };
}

/**
 * Return an empty `picture` of this width, and a function `at` from two values to their place in it.
 * A unit is one pixel, so that text and points keep their size on a narrow screen.
 */
function frame(across, up, width) {
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, PLOT_HEIGHT - MARGIN.bottom];
  const inside = (share) => Math.min(Math.max(share, 0), 1);
  const x = (value) => left + inside(across.share(value)) * (right - left);
  const y = (value) => bottom - inside(up.share(value)) * (bottom - top);
  const text = (place, words) => svg("text", { "text-anchor": "middle", ...place }, words);
  const picture = svg("svg", { viewBox: `0 0 ${width} ${PLOT_HEIGHT}` },
    across.ticks.map((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      text({ x: x(tick), y: bottom + 15 }, across.format(tick)),
    ]),
    up.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      text({ x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.format(tick)),
    ]),
    text({ x: (left + right) / 2, y: PLOT_HEIGHT - 6 }, across.title),
    text({ transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, up.title));
  return { picture, at: (a, b) => [x(a), y(b)] };
}
