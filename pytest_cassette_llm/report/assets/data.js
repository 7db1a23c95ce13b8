// The report's data, which has the shape of the JSON report, and the simple questions asked of it.

const report = JSON.parse(byId("report").textContent);
const noun = report.tests.some((test) => test.kind === "file") ? "file" : "test";

const hasFailed = (test) => ["failed", "error"].includes(test.outcome);
const hasThreshold = (test) => test.threshold.under !== null || test.threshold.over !== null;
const changesOf = (test) => test.comparison?.changes ?? [];
const hasUsage = (totals) => totals.calls > totals.calls_without_usage + (totals.calls_free ?? 0);
const callsWithoutCost = (totals) => totals.calls_without_usage + totals.calls_without_price;

/** Return each distinct value with its count, the commonest first. */
function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}
