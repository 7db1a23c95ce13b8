// The page as a whole: its controls change the view, and each change is drawn here.

let drawnView = {};
let search;
let keptTests;
let table;

function showControls() {
  // Setting a field's text moves its caret, so it is left alone while the reader types.
  if (byId("filter").value !== view.find) byId("filter").value = view.find;
  byId("only").value = KINDS.has(view.only) ? view.only : "all";
  byId("as-drift").checked = view.plot === "drift";
  // A link may come from the report of another run.
  const absent = view.test.filter((id) => !report.tests.some((test) => test.id === id));
  byId("absent").textContent = absent.map((id) => `This report has no ${noun} ${id}.`).join(" ");
}

/** Draw the parts of the page that the view's last change affects. */
function draw({ reveal }) {
  const changed = (...fields) => fields.some((field) => view[field] !== drawnView[field]);
  showControls();
  if (changed("find", "only")) {
    search = new Search(view.find);
    keptTests = report.tests.filter(KINDS.get(byId("only").value)).filter((test) => search.keeps(test));
  }
  // A link opens its test even if it has a filter that hides that test.
  const linked = reveal ? report.tests.filter((test) => isChosen(test) && !keptTests.includes(test)) : [];
  if (changed("find", "only", "sort") || linked.length) {
    table = new TestTable(sorted([...keptTests, ...linked], view.sort, (test) => test.id), keptTests.length, search);
    showSort(byId("tests"), view.sort);
  }
  table.update();
  if (changed("models")) showModels();
  // The plots follow the filter, so that one test can be seen alone.
  if (changed("find", "only", "plot")) showPlots(keptTests);
  if (reveal) table.reveal();
  drawnView = view;
}

function listenToFilter() {
  // What is typed in one go is one step for Back, and not a step for each letter.
  let viewAfterTyping = null;
  byId("filter").addEventListener("input", (event) => {
    go({ find: event.target.value }, { replace: view === viewAfterTyping });
    viewAfterTyping = view;
  });
  byId("filter").addEventListener("change", () => {
    viewAfterTyping = null;
  });
  byId("only").addEventListener("change", (event) => go({ only: event.target.value }));
}

function listenToWidth() {
  let width = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== width) showPlots(keptTests);
    width = innerWidth;
  });
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const ofSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? ofSystem) === "dark" ? "light" : "dark";
}

const nameTitle = noun === "file" ? "File" : "Test";
byId("tests-title").textContent = `${nameTitle}s`;
byId("folder").textContent = sharedFolder && `in ${sharedFolder}`;
byId("tests").append(tableHead(nameTitle, "sort"), html("tbody"));
byId("models").append(tableHead("Model", "models"), html("tbody"));
showTotals();
showNotes();
draw({ reveal: true });

addEventListener("viewchange", (event) => draw(event.detail));
listenToFilter();
listenToWidth();
byId("as-drift").addEventListener("change", (event) => go({ plot: event.target.checked ? "drift" : "tokens" }));
byId("more").addEventListener("click", () => table.showMore());
byId("theme").addEventListener("click", switchTheme);
