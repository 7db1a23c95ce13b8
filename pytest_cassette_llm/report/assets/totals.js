// What holds for the whole report, whatever the filter: the totals, their notes and the models.

const PARTS_NAMED = 3;

function showTotals() {
  const { totals, tests, models } = report;
  const tile = (column, note) => html("div", {},
    html("dt", {}, column.title),
    html("dd", { class: `figure ${column.style?.(totals) ?? ""}` }, column.text(totals)),
    html("dd", { class: "quiet" }, note));
  const leftOut = callsWithoutCost(totals);
  const scripted = tests.flatMap((test) => test.calls).filter((call) => call.source === "scripted");
  const checked = totals.calls - totals.calls_unchecked - scripted.length;
  byId("totals").append(
    tile(CALLS, `${number(checked)} checked for drift`),
    tile(INPUT, `${percent(totals.cache_read_tokens / (totals.input_tokens || 1))} from the cache`),
    tile(OUTPUT, `${number(totals.reasoning_tokens)} for reasoning`),
    tile(COST, leftOut ? `leaves out ${counted(leftOut, "call")}` : "as recorded"),
    tile(DRIFT, `${counted(totals.calls_over_threshold, "call")} past a threshold`));
  const named = models.filter(({ model }) => model !== null).length;
  const own = tests.filter((test) => test.kind !== "fixture").length;
  byId("scope").append(`${counted(own, noun)}, ${counted(named, "model")}`);
}

/** Return the models, and the parts of calls, that most often have no price. */
function unpricedParts() {
  const parts = tally(report.tests.flatMap((test) => test.calls).filter(isUnpriced).map(unpricedPart));
  const names = parts.slice(0, PARTS_NAMED).map(([part]) => part).join("; ");
  const others = parts.length - PARTS_NAMED;
  return others > 0 ? `${names} and ${number(others)} more` : names;
}

/** Say which calls the tokens, the cost and the drift leave out. */
function showNotes() {
  const { totals, tests } = report;
  const note = (words) => byId("notes").append(html("li", {}, words));
  if (totals.calls_without_usage) {
    note(`Tokens and cost leave out ${counted(totals.calls_without_usage, "call")} with no usage.`);
  }
  if (totals.calls_without_price) {
    const calls = counted(totals.calls_without_price, "call");
    note(`The cost leaves out ${calls} with no known price: ${unpricedParts()}.`);
  }
  if (totals.calls_unchecked) {
    const reasons = tests.flatMap((test) => test.calls).map((call) => call.unchecked).filter(Boolean);
    note(html("details", {},
      html("summary", {}, `Drift leaves out ${counted(totals.calls_unchecked, "unchecked call")}. Why?`),
      html("ul", {}, tally(reasons).map(([why, count]) => html("li", {}, `${number(count)}: ${why}`)))));
  }
}

function showModels() {
  const nameOf = ({ model }) => model ?? "(no model)";
  const rows = sorted(report.models, view.models, nameOf).map((row) =>
    html("tr", {}, html("th", { scope: "row" }, nameOf(row)), figureCells(row.totals)));
  refill(byId("models").tBodies[0], rows);
  showSort(byId("models"), view.models);
}
