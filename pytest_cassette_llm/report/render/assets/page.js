// The totals and the tables.

const ROWS_AT_ONCE = 50;
const hasUsage = (totals) => totals.calls > totals.calls_without_usage;
const leftOut = (totals) => totals.calls_without_usage + totals.calls_without_price;
const hasFailed = (test) => ["failed", "error"].includes(test.outcome);

function tokenColumn(title, field) {
  const value = (totals) => (hasUsage(totals) ? totals[field] : null);
  return { title, value, text: (totals) => (hasUsage(totals) ? number(totals[field]) : "–") };
}

const COST = {
  title: "Cost",
  value: (totals) => totals.cost_usd,
  text: (totals) => (totals.cost_usd !== null ? usd(totals.cost_usd) + (leftOut(totals) ? "+" : "")
    : totals.calls ? "unknown" : "–"),
  style: (totals) => (totals.cost_usd === null ? "quiet" : ""),
};
const DRIFT = {
  title: "Worst drift",
  value: (totals) => (totals.worst_drift === null ? null : Math.abs(totals.worst_drift)),
  text: (totals) => (totals.worst_drift === null ? "–" : signed(totals.worst_drift)),
  style: (totals) => (totals.calls_over_threshold ? "bad" : ""),
};
const CALLS = { title: "Calls", value: (totals) => totals.calls, text: (totals) => number(totals.calls) };
const INPUT = tokenColumn("Tokens in", "input_tokens");
const OUTPUT = tokenColumn("Tokens out", "output_tokens");
const FIGURES = [CALLS, INPUT, tokenColumn("Cached", "cache_read_tokens"), OUTPUT, COST, DRIFT];
const NAME = { title: noun === "file" ? "File" : "Test" };
const FILTERS = {
  all: () => true,
  failed: hasFailed,
  over: (test) => test.totals.calls_over_threshold,
  unchecked: (test) => test.totals.calls_unchecked,
  changed: (test) => test.comparison?.changes.length,
};

const view = { column: INPUT, descending: true, rows: ROWS_AT_ONCE, tests: [], open: new Set() };
const body = html("tbody");
const searchable = new Map();

const figureCells = (totals) =>
  FIGURES.map((column) => html("td", { class: column.style?.(totals) ?? "" }, column.text(totals)));

function showTotals() {
  const { totals, tests, models } = report;
  const tile = (column, note) => html("div", {},
    html("dt", {}, column.title),
    html("dd", { class: `figure ${column.style?.(totals) ?? ""}` }, column.text(totals)),
    html("dd", { class: "quiet" }, note));
  byId("totals").append(
    tile(CALLS, `${number(totals.calls - totals.calls_unchecked)} checked for drift`),
    tile(INPUT, `${percent(totals.cache_read_tokens / (totals.input_tokens || 1))} from the cache`),
    tile(OUTPUT, `${number(totals.reasoning_tokens)} for reasoning`),
    tile(COST, leftOut(totals) ? `leaves out ${counted(leftOut(totals), "call")}` : "as recorded"),
    tile(DRIFT, `${counted(totals.calls_over_threshold, "call")} past a threshold`));
  const named = models.filter((each) => each.model !== null).length;
  const own = tests.filter((test) => test.kind !== "fixture").length;
  byId("scope").append(`${counted(own, noun)}, ${counted(named, "model")}`);
}

function showNotes() {
  const { totals, tests, models } = report;
  const unpriced = models.filter((each) => each.totals.calls_without_price).map((each) => each.model);
  const others = unpriced.length > 3 ? ` and ${unpriced.length - 3} more` : "";
  const reasons = new Map();
  for (const { unchecked } of tests.flatMap((test) => test.calls)) {
    if (unchecked) reasons.set(unchecked, (reasons.get(unchecked) ?? 0) + 1);
  }
  const why = [...reasons].sort((a, b) => b[1] - a[1])
    .map(([reason, count]) => html("li", {}, `${number(count)}: ${reason}`));
  const notes = [
    totals.calls_without_usage
      && `Tokens and cost leave out ${counted(totals.calls_without_usage, "call")} with no usage.`,
    totals.calls_without_price && `The cost leaves out ${counted(totals.calls_without_price, "call")} `
      + `with no known price: ${unpriced.slice(0, 3).map((name) => name ?? "(unnamed)").join(", ")}${others}.`,
    totals.calls_unchecked && html("details", {},
      html("summary", {}, `Drift leaves out ${counted(totals.calls_unchecked, "unchecked call")}. Why?`),
      html("ul", {}, why)),
  ];
  byId("notes").append(...notes.filter(Boolean).map((note) => html("li", {}, note)));
}

function showModels() {
  byId("models").append(
    html("thead", {}, html("tr", {},
      [{ title: "Model" }, ...FIGURES].map(({ title }) => html("th", { scope: "col" }, title)))),
    html("tbody", {}, report.models.map(({ model, totals }) =>
      html("tr", {}, html("th", { scope: "row" }, model ?? "(no model)"), figureCells(totals)))));
}

function textOf(test) {
  if (!searchable.has(test)) {
    const texts = test.calls.flatMap(({ model, unchecked, transcript }) => [model, unchecked,
      ...(transcript ? [...transcript.sent, ...transcript.answer] : []).map((b) => `${b.name} ${b.text}`)]);
    searchable.set(test, [test.id, ...texts].join("\n").toLowerCase());
  }
  return searchable.get(test);
}

function compared(a, b) {
  const sign = view.descending ? -1 : 1;
  if (view.column === NAME) return sign * a.id.localeCompare(b.id, "en", { numeric: true });
  const [first, second] = [a, b].map((test) => view.column.value(test.totals));
  return first === null || second === null ? (first === null) - (second === null) : sign * (first - second);
}

function testRows(test) {
  const detail = html("tr", { class: "detail" });
  const setOpen = (isOpen) => {
    view.open[isOpen ? "add" : "delete"](test);
    toggle.setAttribute("aria-expanded", isOpen);
    detail.hidden = !isOpen;
    if (isOpen && !detail.firstChild) detail.append(html("td", { colspan: 7 }, transcriptView(test)));
  };
  const cut = noun === "file" ? test.id.lastIndexOf("/") + 1 : Math.max(test.id.search(/(?<=::)/), 0);
  const toggle = button({ title: test.id }, () => setOpen(detail.hidden),
    html("span", { class: "quiet" }, test.id.slice(0, cut)), test.id.slice(cut));
  const tag = (words, style) => html("span", { class: `tag ${style}` }, words);
  setOpen(view.open.has(test));
  return [
    html("tr", {},
      html("th", { scope: "row" }, html("div", { class: "name" }, toggle,
        test.outcome && test.outcome !== "passed" && tag(test.outcome, hasFailed(test) ? "bad" : "warn"),
        test.totals.calls_over_threshold && tag("past threshold", "bad"),
        test.totals.calls_unchecked && tag(`${number(test.totals.calls_unchecked)} unchecked`, "quiet"),
        FILTERS.changed(test) && tag("changed", "warn"))),
      figureCells(test.totals)),
    detail,
  ];
}

function showRows() {
  body.replaceChildren();
  filled(body, {}, view.tests.sort(compared).slice(0, view.rows).flatMap(testRows));
  const left = view.tests.length - view.rows;
  byId("more").hidden = left <= 0;
  byId("more").textContent = `Show more (${number(left)} left)`;
  for (const [index, column] of [NAME, ...FIGURES].entries()) {
    byId("tests").rows[0].cells[index].ariaSort =
      column === view.column ? (view.descending ? "descending" : "ascending") : null;
  }
}

const focusRow = (index) => body.rows[index * 2].querySelector("button").focus();

function openTest(test) {
  const index = view.tests.indexOf(test);
  view.open.add(test);
  view.rows = Math.max(view.rows, index + 1);
  showRows();
  focusRow(index);
  document.activeElement.scrollIntoView({ block: "start" });
}

function showAccuracy() {
  byId("accuracy").replaceChildren(...accuracyPlot(view.tests, byId("as-drift").checked, openTest));
}

/** The plots follow the filter, so that one test can be seen alone. */
function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  view.tests = report.tests.filter((test) =>
    FILTERS[byId("only").value](test) && words.every((word) => textOf(test).includes(word)));
  view.rows = ROWS_AT_ONCE;
  byId("count").textContent = `${number(view.tests.length)} of ${number(report.tests.length)}`;
  showRows();
  showAccuracy();
  byId("growth").replaceChildren(...growthPlot(view.tests, openTest));
}

function sortBy(column) {
  view.descending = column === view.column ? !view.descending : column !== NAME;
  view.column = column;
  showRows();
}

byId("tests-title").textContent = `${NAME.title}s`;
byId("tests").append(
  html("thead", {}, html("tr", {}, [NAME, ...FIGURES].map((column) =>
    html("th", { scope: "col" }, button({}, () => sortBy(column), column.title))))),
  body);
byId("filter").addEventListener("input", applyFilter);
byId("only").addEventListener("change", applyFilter);
byId("as-drift").addEventListener("change", showAccuracy);
byId("more").addEventListener("click", () => {
  const first = view.rows;
  view.rows += ROWS_AT_ONCE * 4;
  showRows();
  focusRow(first);
});
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const now = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  dataset.theme = now === "dark" ? "light" : "dark";
});
showTotals();
showNotes();
showModels();
applyFilter();
