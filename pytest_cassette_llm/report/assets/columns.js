// The columns that both tables have, and how a table is sorted by one.
//
// A column's `key` stands in the address. Its `value` is what it sorts by, and is null if unknown.

function tokenColumn(key, title, field) {
  return {
    key,
    title,
    value: (totals) => (hasUsage(totals) ? totals[field] : null),
    text: (totals) => (hasUsage(totals) ? number(totals[field]) : "–"),
  };
}

function costText(totals) {
  if (totals.calls === 0) return "–";
  if (totals.cost_usd === null) return "unknown";
  return usd(totals.cost_usd) + (callsWithoutCost(totals) ? "+" : "");
}

const CALLS = {
  key: "calls",
  title: "Calls",
  value: (totals) => totals.calls,
  text: (totals) => number(totals.calls),
};
const INPUT = tokenColumn("in", "Tokens in", "input_tokens");
const CACHED = tokenColumn("cached", "Cached", "cache_read_tokens");
const OUTPUT = tokenColumn("out", "Tokens out", "output_tokens");
const COST = {
  key: "cost",
  title: "Cost",
  value: (totals) => totals.cost_usd,
  text: costText,
  style: (totals) => (totals.cost_usd === null ? "quiet" : ""),
};
const DRIFT = {
  key: "drift",
  title: "Worst drift",
  value: (totals) => (totals.worst_drift === null ? null : Math.abs(totals.worst_drift)),
  text: (totals) => (totals.worst_drift === null ? "–" : signed(totals.worst_drift)),
  style: (totals) => (totals.calls_over_threshold ? "bad" : ""),
};
const FIGURES = [CALLS, INPUT, CACHED, OUTPUT, COST, DRIFT];

/** Return a row's cells. On a narrow screen each shows its title, since there are no columns. */
function figureCells(totals) {
  return FIGURES.map((column) =>
    html("td", { class: column.style?.(totals) ?? "", "data-title": column.title }, column.text(totals)));
}

/** Return the key and the direction of a sort like "-cost". A key that is unknown means the name. */
function orderOf(sort) {
  const column = FIGURES.find(({ key }) => key === sort.replace(/^-/, ""));
  return { column, key: column?.key ?? "name", descending: sort.startsWith("-") };
}

/** Return the rows in order. Unknown figures come last in either direction. */
function sorted(rows, sort, nameOf) {
  const { column, descending } = orderOf(sort);
  const sign = descending ? -1 : 1;
  const names = new Intl.Collator("en", { numeric: true });
  return rows.toSorted((a, b) => {
    if (!column) return sign * names.compare(nameOf(a), nameOf(b));
    const [first, second] = [column.value(a.totals), column.value(b.totals)];
    if (first === null || second === null) return (first === null) - (second === null);
    return sign * (first - second);
  });
}

/** Return a table's head, whose buttons set the field of the view that holds the table's sort. */
function tableHead(nameTitle, field) {
  function sortBy(key) {
    const order = orderOf(view[field]);
    const descending = key === order.key ? !order.descending : key !== "name";
    go({ [field]: descending ? `-${key}` : key });
  }
  // No figure may break across lines, so a column grows with the longest of its sums.
  const sums = [report.totals, ...report.models.map((model) => model.totals)];
  const cells = [{ key: "name", title: nameTitle }, ...FIGURES].map(({ key, title, text }) => {
    const cell = html("th", { scope: "col", "data-key": key }, button({}, () => sortBy(key), title));
    if (text) cell.style.setProperty("--length", extent(sums.map((totals) => text(totals).length))[1]);
    return cell;
  });
  return html("thead", {}, html("tr", {}, cells));
}

function showSort(table, sort) {
  const { key, descending } = orderOf(sort);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  table.querySelector(`[data-key="${key}"]`).ariaSort = descending ? "descending" : "ascending";
}
