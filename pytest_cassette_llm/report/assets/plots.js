// The two plots. All that they show is in the table and the transcripts too.

const MANY_POINTS = 300;
const MANY_LINES = 40;
const MANY_TURNS = 60;
// Points are drawn in this order, so that nothing hides those that failed.
const POINT_STYLES = ["unchecked", "within", "over"];

const nothing = (words) => html("p", { class: "quiet empty" }, words);
const legend = (...entries) => html("p", { class: "legend quiet" }, entries);
const legendKey = (style, sign, words) => html("span", {}, html("span", { class: style }, `${sign} `), words);

function pointStyle(call) {
  if (call.unchecked) return "unchecked";
  return call.over_threshold ? "over" : "within";
}

/** Return the threshold that most of the tests have, or a guide if none has any. */
function bandOf(tests) {
  const pairs = tests.filter(hasThreshold).map(({ threshold }) => JSON.stringify([threshold.under, threshold.over]));
  if (!pairs.length) return { under: 0.1, over: 0.1, words: "±10% as a guide: no threshold is set" };
  const [[commonest, count]] = tally(pairs);
  const [under, over] = JSON.parse(commonest);
  let words = `threshold ${range({ under, over })}`;
  if (count < tests.length) words += ` (${number(count)} of ${counted(tests.length, noun)})`;
  return { under: under ?? 1, over: over ?? Infinity, words };
}

/** Return an axis that has room for the band and for the drifts, up to 100% either way. */
function driftAxis(calls, band) {
  const sizes = calls.map((call) => Math.abs(call.drift));
  const [, largest] = extent([...sizes, Math.min(band.under, band.over) * 1.5, 0.02]);
  const reach = Math.min(largest, 1);
  return linearAxis(-reach, reach, "drift", percent, 0.001);
}

/** Return values that are evenly spread along an axis. None is 0, so each can be scaled by infinity. */
function valuesAlong({ low, high }) {
  const shares = Array.from({ length: 101 }, (_, i) => i / 100);
  if (low === 0) return shares.map((share) => high * share || 1e-9);
  return shares.map((share) => low * (high / low) ** share);
}

function accuracyPlot(tests, asDrift, width) {
  const points = tests.flatMap((test) =>
    test.calls.filter((call) => call.drift !== null).map((call) => ({ test, call })));
  if (!points.length) return nothing("No call here has both an estimate and a reported count.");
  points.sort((a, b) => reportedCount(a.call) - reportedCount(b.call)); // The arrow keys go in this order.

  const calls = points.map(({ call }) => call);
  const band = bandOf(tests.filter((test) => test.calls.length));
  const counts = calls.flatMap((call) => [reportedCount(call), call.estimate || 1]);
  const across = tokenAxis(counts, "input tokens reported");
  const up = asDrift ? driftAxis(calls, band) : tokenAxis(counts, "input tokens estimated");
  const { picture, at } = frame(across, up, width);
  const placeOf = (reported, drift) => at(reported, asDrift ? drift : reported * (1 + drift));
  const line = (drift) => valuesAlong(across).map((reported) => placeOf(reported, drift));

  picture.append(
    svg("polygon", { class: "band", points: [...line(band.over), ...line(-band.under).reverse()].join(" ") }),
    svg("polyline", { class: "exact", points: line(0).join(" ") }));
  for (const point of points) point.place = placeOf(reportedCount(point.call), point.call.drift);
  const r = points.length > MANY_POINTS ? 3 : 4.5;
  for (const style of POINT_STYLES) {
    for (const { call, place: [cx, cy] } of points) {
      if (pointStyle(call) === style) picture.append(svg("circle", { class: style, cx, cy, r }));
    }
  }

  const label = `Estimate against reported, ${counted(points.length, "call")}`;
  const describe = (call) =>
    `estimate ${number(call.estimate)}, reported ${number(reportedCount(call))}, drift ${signed(call.drift)}`;
  const has = (style) => calls.some((call) => pointStyle(call) === style);
  return [
    picture,
    legend(
      legendKey("good", "▰", band.words),
      legendKey("within", "●", "call"),
      has("over") && legendKey("over", "●", "past its threshold"),
      has("unchecked") && legendKey("unchecked", "○", "unchecked"),
      asDrift && calls.some((call) => call.drift > 1) && html("span", {}, "over 100% is drawn at the top")),
    pickable(picture, label, points, describe),
  ];
}

function growthPlot(tests, width) {
  const conversations = tests
    .map((test) => ({ test, calls: test.calls.filter((call) => call.input_tokens) }))
    .filter(({ calls }) => calls.length > 1);
  if (!conversations.length) return nothing(`No ${noun} here has more than one turn.`);

  const [, longest] = extent(conversations.map(({ calls }) => calls.length));
  const counts = conversations.flatMap(({ calls }) => calls.map((call) => call.input_tokens));
  const across = linearAxis(0, longest - 1, "turn", (index) => number(index + 1));
  const { picture, at } = frame(across, tokenAxis(counts, "input tokens"), width);
  const isCrowded = conversations.length > MANY_LINES;
  picture.classList.toggle("crowded", isCrowded);

  const points = [];
  for (const { test, calls } of conversations) {
    const places = calls.map((call, index) => at(index, call.input_tokens));
    const line = svg("g", { class: "turns" }, svg("polyline", { points: places.join(" ") }));
    const hasDots = !isCrowded && calls.length <= MANY_TURNS;
    for (const [index, place] of places.entries()) {
      points.push({ test, call: calls[index], place, line });
      if (hasDots) line.append(svg("circle", { cx: place[0], cy: place[1], r: 3.5 }));
    }
    picture.append(line);
  }

  const lines = counted(conversations.length, "conversation");
  const describe = (call) => `${counted(call.input_tokens, "token")} in`;
  return [
    picture,
    legend(legendKey("within", "━", `${lines} of two turns or more`)),
    pickable(picture, `Input tokens by turn, ${lines}`, points, describe),
  ];
}

function showPlots(tests) {
  const [accuracy, growth] = [byId("accuracy"), byId("growth")];
  if (!tests.length) {
    for (const plot of [accuracy, growth]) refill(plot, nothing(whyNoTests()));
    return;
  }
  refill(accuracy, accuracyPlot(tests, view.plot === "drift", accuracy.clientWidth));
  refill(growth, growthPlot(tests, growth.clientWidth));
}
