// The report's data, which has the shape of the JSON report, and the simple questions asked of it.

const report = JSON.parse(byId("report").textContent);
const noun = report.tests.some((test) => test.kind === "file") ? "file" : "test";

const hasFailed = (test) => ["failed", "error"].includes(test.outcome);
const hasThreshold = (test) => test.threshold.under !== null || test.threshold.over !== null;
const changesOf = (test) => test.comparison?.changes ?? [];
const differencesOf = (change) => change.differences ?? (change.path ? [change] : []);
const staleCalls = (test) => test.calls.filter((call) => call.stale).length;
// In a report of files, every call is from a file, and a row is named for its cassette.
const sourceOf = (call) => (call.source === "file" ? "" : call.source);
const cassetteOf = (test) => (test.kind === "file" ? "" : test.cassette);
const hasUsage = (totals) => totals.calls > totals.calls_without_usage + (totals.calls_free ?? 0);
const callsWithoutCost = (totals) => totals.calls_without_usage + totals.calls_without_price;
const isUnpriced = (call) => !call.mcp && call.input_tokens !== null && call.cost_usd === null;
const unpricedPart = (call) => call.unpriced ?? call.model ?? "(unnamed)";

/** Return the count that a call's drift is measured against. Its input may also hold media, or further passes. */
const reportedCount = (call) => call.prompt_tokens ?? call.input_tokens;

/** Return the number of the call that failed a test, or undefined if the report can't tell. */
function callAtFault(test) {
  if (!hasFailed(test)) return undefined;
  const drifted = test.calls.filter((call) => call.over_threshold);
  if (drifted.length) return drifted.reduce((a, b) => (Math.abs(b.drift) > Math.abs(a.drift) ? b : a)).number;
  if (test.failure) {
    // Each check's message lists its calls so, the worst first. A fixture's calls are in another row.
    const listed = test.failure.match(/^ {2}(?:changed |added )?call (\d+)\b/m);
    return listed && !/^.* of fixture /.test(test.failure) ? Number(listed[1]) : undefined;
  }
  const last = test.calls.at(-1);
  return last?.transcript?.answer.some((block) => block.kind === "error") ? last.number : undefined;
}

/** Return each distinct value with its count, the commonest first. */
function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}
