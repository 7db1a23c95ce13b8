// The two plots. All that they show is in the table and the transcripts too.

const PLOT = { width: 520, height: 270, left: 56, right: 506, top: 10, bottom: 230 };

/** An axis from `low` to `high`, logarithmic when a linear one would crowd the small values. */
function axis(low, high, title, { format = short, whole = true, linear = false } = {}) {
  if (!linear && high / low > 40) {
    const [from, to] = [Math.floor(Math.log10(low)), Math.log10(high * 1.3)];
    const ticks = Array.from({ length: Math.floor(to) - from + 1 }, (_, i) => 10 ** (from + i));
    const share = (value) => (Math.log10(Math.max(value, 0.1)) - from) / (to - from);
    return { share, ticks, format, low: 10 ** from, high: 10 ** to, title: `${title} (log scale)` };
  }
  if (!linear) low = 0;
  const rough = Math.max((high - low) / 6, whole ? 1 : 0.001);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= rough);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  const share = (value) => (value / step - first) / (last - first);
  return { share, ticks, format, low: first * step, high: last * step, title };
}

/** `draw` is given a function from data to a place, which keeps to the frame. */
function plot(across, up, label, draw) {
  const { width, height, left, right, top, bottom } = PLOT;
  const within = (share) => Math.min(Math.max(share, 0), 1);
  const x = (value) => +(left + within(across.share(value)) * (right - left)).toFixed(1);
  const y = (value) => +(bottom - within(up.share(value)) * (bottom - top)).toFixed(1);
  const text = (place, words) => svg("text", { "text-anchor": "middle", ...place }, words);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    across.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      text({ x: x(tick), y: bottom + 15 }, across.format(tick)),
    ]),
    up.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      text({ x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.format(tick)),
    ]),
    text({ x: (left + right) / 2, y: height - 6 }, across.title),
    text({ transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, up.title),
    draw((a, b) => [x(a), y(b)]));
}

function mark(node, tip, onClick) {
  node.append(svg("title", {}, tip));
  node.addEventListener("click", onClick);
  return node;
}

const nothing = (words) => html("p", { class: "quiet empty" }, words);
const legend = (...entries) => html("p", { class: "legend quiet" }, entries);
const key = (style, sign, words) => html("span", {}, html("span", { class: style }, `${sign} `), words);

/** The threshold that most of the tests have, or a guide if none has any. */
function bandOf(tests) {
  const counts = new Map();
  for (const { threshold: { under, over } } of tests) {
    const limits = JSON.stringify([under, over]);
    if (under !== null || over !== null) counts.set(limits, (counts.get(limits) ?? 0) + 1);
  }
  if (!counts.size) return { under: 0.1, over: 0.1, words: "±10% as a guide: no threshold is set" };
  const [limits, count] = [...counts].sort((a, b) => b[1] - a[1])[0];
  const [under, over] = JSON.parse(limits);
  const sides = [under !== null && `−${percent(under)}`, over !== null && `+${percent(over)}`];
  const range = under === over ? `±${percent(under)}` : sides.filter(Boolean).join(" to ");
  const whose = count < tests.length ? ` (${number(count)} of ${counted(tests.length, noun)})` : "";
  return { under: under ?? 1, over: over ?? Infinity, words: `threshold ${range}${whose}` };
}

function accuracyPlot(tests, asDrift, open) {
  const points = tests.flatMap((test) =>
    test.calls.filter((call) => call.drift !== null).map((call) => ({ test, call })));
  if (!points.length) return [nothing("No call has both an estimate and a reported count.")];
  const band = bandOf(tests.filter((test) => test.calls.length));
  const styleOf = (call) => (call.unchecked ? "unchecked" : call.over_threshold ? "over" : "within");
  const counts = points.flatMap(({ call }) => [call.input_tokens, call.estimate || 1]);
  const across = axis(...extent(counts), "input tokens reported");
  let up = axis(...extent(counts), "input tokens estimated");
  if (asDrift) {
    const drifts = points.map(({ call }) => Math.abs(call.drift));
    const reach = Math.min(extent([...drifts, Math.min(band.under, band.over) * 1.5, 0.02])[1], 1);
    up = axis(-reach, reach, "drift", { format: percent, whole: false, linear: true });
  }
  const picture = plot(across, up, `Estimate against reported, ${counted(points.length, "call")}`, (at) => {
    const steps = Array.from({ length: 101 }, (_, i) => across.low
      ? across.low * (across.high / across.low) ** (i / 100) : across.high * (i / 100));
    const line = (drift) => steps.map((size) => at(size, asDrift ? drift : (size || 1e-9) * (1 + drift)));
    const edge = [...line(band.over), ...line(-band.under).reverse()];
    const order = ["unchecked", "within", "over"];
    points.sort((a, b) => order.indexOf(styleOf(a.call)) - order.indexOf(styleOf(b.call)));
    return [
      svg("polygon", { class: "band", points: edge.join(" ") }),
      svg("polyline", { class: "exact", points: line(0).join(" ") }),
      ...points.map(({ test, call }) => {
        const [cx, cy] = at(call.input_tokens, asDrift ? call.drift : call.estimate);
        const dot = svg("circle", { class: styleOf(call), cx, cy, r: points.length > 300 ? 1.8 : 3.5 });
        const tip = `${test.id}, call ${call.number}\nestimate ${number(call.estimate)}, `
          + `reported ${number(call.input_tokens)}: ${signed(call.drift)}`;
        return mark(dot, tip, () => open(test));
      }),
    ];
  });
  const has = (style) => points.some(({ call }) => styleOf(call) === style);
  return [picture, legend(
    key("good", "▰", band.words),
    key("within", "●", "call"),
    has("over") && key("over", "●", "past its threshold"),
    has("unchecked") && key("unchecked", "○", "unchecked"),
    asDrift && points.some(({ call }) => call.drift > 1) && html("span", {}, "over 100% is drawn at the top"))];
}

function growthPlot(tests, open) {
  const runs = tests
    .map((test) => ({ test, sizes: test.calls.map((call) => call.input_tokens).filter(Boolean) }))
    .filter(({ sizes }) => sizes.length > 1);
  if (!runs.length) return [nothing("None of these has more than one turn.")];
  const [, longest] = extent(runs.map(({ sizes }) => sizes.length));
  const across = axis(0, longest - 1, "turn", { linear: true, format: (index) => number(index + 1) });
  const up = axis(...extent(runs.flatMap(({ sizes }) => sizes)), "input tokens");
  const lines = counted(runs.length, "conversation");
  const picture = plot(across, up, `Input tokens by turn, ${lines}`, (at) => runs.map(({ test, sizes }) => {
    const places = sizes.map((size, index) => at(index, size));
    const dots = runs.length > 40 || sizes.length > 60 ? [] : places;
    const line = svg("g", { class: "turns" },
      svg("polyline", { points: places.join(" ") }),
      dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5 })));
    const tip = `${test.id}\n${number(sizes[0])} to ${number(sizes.at(-1))} tokens in ${sizes.length} turns`;
    return mark(line, tip, () => open(test));
  }));
  picture.classList.toggle("crowded", runs.length > 40);
  return [picture, legend(key("within", "━", `${lines} of two turns or more`))];
}
