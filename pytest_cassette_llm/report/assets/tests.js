// The table of tests.

const ROWS_AT_FIRST = 50;
const MORE_ROWS = 200;
const HITS_LISTED = 10;

function whyNoTests() {
  return report.tests.length ? `No ${noun} matches the filter.` : `This report has no ${noun}s.`;
}

/** Return the folder or module with which a test's id starts. */
function placeOfTest(test) {
  const place = test.kind === "file" ? /^.*\// : /^.*?::/;
  return test.id.match(place)?.[0] ?? "";
}

/** Return the deepest folder that holds all the tests. */
function folderOfAll(tests) {
  let folder = tests.length ? placeOfTest(tests[0]).replace(/[^/]*$/, "") : "";
  for (const test of tests) {
    while (!test.id.startsWith(folder)) folder = folder.replace(/[^/]*\/$/, "");
  }
  return folder;
}

// This folder stands once above the table, and not in each row.
const sharedFolder = folderOfAll(report.tests);

/** Return a test's id with its folder or module set apart. The id wraps, and is never cut. */
function nameView(test, search) {
  const place = placeOfTest(test);
  return html("span", {},
    html("span", { class: "quiet" }, search.marked(place.slice(sharedFolder.length))),
    html("span", { class: "own-name" }, search.marked(test.id.slice(place.length))));
}

function tagsOf(test) {
  const tag = (words, style) => html("span", { class: `tag ${style}` }, words);
  return [
    test.kind === "fixture" && tag("fixture", "quiet"),
    test.outcome && test.outcome !== "passed" && tag(test.outcome, hasFailed(test) ? "bad" : "warn"),
    test.totals.calls_over_threshold && tag("past threshold", "bad"),
    test.totals.calls_unchecked && tag(`${number(test.totals.calls_unchecked)} unchecked`, "quiet"),
    staleCalls(test) && tag(`${number(staleCalls(test))} stale`, "warn"),
    changesOf(test).length && tag("changed", "warn"),
  ];
}

function hitsView(test, hits) {
  const links = hits.slice(0, HITS_LISTED).map((call) => callLink(test, call.number, `call ${call.number}`));
  const others = hits.length - links.length;
  return html("p", { class: "hits small quiet" }, "Found in", links, others && `and ${number(others)} more`);
}

/** A test has two rows in the table: its figures, and its transcript, which is drawn when opened. */
class TestRows {
  constructor(test, search) {
    this.test = test;
    this.search = search;
    this.hits = search.hitsIn(test);
    this.transcript = null;
    this.toggle = button({}, () => this.openOrClose(), nameView(test, search));
    this.figures = html("tr", {},
      html("th", { scope: "row" },
        html("div", { class: "name" }, this.toggle, tagsOf(test)),
        this.hits.length && hitsView(test, this.hits)),
      figureCells(test.totals));
    this.detail = html("tr", { class: "detail" });
  }

  openOrClose() {
    if (view.test.includes(this.test.id)) go(closing(this.test));
    else if (this.hits.length) go(opening(this.test, this.hits[0].number));
    else go(opening(this.test), { reveal: callAtFault(this.test) !== undefined });
  }

  /** Open or close the transcript, and highlight a call, as the view says. */
  update() {
    const isOpen = view.test.includes(this.test.id);
    this.toggle.setAttribute("aria-expanded", isOpen);
    this.detail.hidden = !isOpen;
    if (isOpen && !this.transcript) {
      this.transcript = new Transcript(this.test, this.search);
      this.detail.append(this.transcript.element);
    }
    this.transcript?.highlight(isChosen(this.test) ? view.call || String(callAtFault(this.test)) : "");
  }

  /** Move the screen and the focus to the highlighted call, or else to the test. */
  reveal() {
    const call = this.detail.querySelector("[aria-current]");
    (call ?? this.toggle).focus({ preventScroll: true });
    // The test's name is kept in sight if the call is near enough to it.
    this.figures.scrollIntoView({ block: "start" });
    if (!call) return;
    if (call.getBoundingClientRect().top > innerHeight / 2) call.scrollIntoView({ block: "start" });
    call.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }
}

/** The table draws its rows as they are asked for, since there may be thousands. */
class TestTable {
  /** Replace the rows on the page with these tests, in this order. The filter keeps `kept` of them. */
  constructor(tests, kept, search) {
    this.tests = tests;
    this.search = search;
    this.rows = [];
    this.body = byId("tests").tBodies[0];
    this.body.replaceChildren();
    byId("count").textContent = `${number(kept)} of ${number(report.tests.length)}`
      + (tests.length > kept ? `, and ${number(tests.length - kept)} that the link opens` : "");
    byId("no-tests").textContent = tests.length ? "" : whyNoTests();
    this.showRows(ROWS_AT_FIRST);
  }

  /** Make sure that the first `count` tests are drawn. */
  showRows(count) {
    for (const test of this.tests.slice(this.rows.length, count)) {
      const rows = new TestRows(test, this.search);
      rows.update();
      this.rows.push(rows);
      this.body.append(rows.figures, rows.detail);
    }
    const left = this.tests.length - this.rows.length;
    byId("more").hidden = left === 0;
    byId("more").textContent = `Show more (${number(left)} left)`;
  }

  showMore() {
    const first = this.rows.length;
    this.showRows(first + MORE_ROWS);
    this.rows[first].toggle.focus();
  }

  /** Bring the rows into line with the view, and draw as many as it takes to reach each open test. */
  update() {
    for (const rows of this.rows) rows.update();
    this.showRows(this.tests.findLastIndex((test) => view.test.includes(test.id)) + 1);
  }

  reveal() {
    this.rows.find((rows) => isChosen(rows.test))?.reveal();
  }
}
