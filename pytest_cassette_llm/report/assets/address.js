// The view, which is all that the reader has chosen, and its copy after the "#" of the address.
//
// A control never draws. It calls `go`, and the page is drawn from the view. That is why a reload,
// Back, Forward and a link that was sent to someone all show the same thing.

const FIRST_VIEW = {
  find: "",
  only: "all",
  sort: "-in", // A column's key. A minus sign puts the largest first.
  models: "-in",
  plot: "tokens",
  test: [], // The ids of the open tests, in the order in which they were opened.
  call: "", // The number of the highlighted call, in the last of those tests.
};

let view = viewInAddress();

function viewInAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const found = { ...FIRST_VIEW };
  for (const name of Object.keys(FIRST_VIEW)) {
    if (fields.has(name)) found[name] = fields.get(name);
  }
  found.test = fields.getAll("test");
  return found;
}

/** Return the address of the view with these changes. It leaves out what is as at first. */
function addressOf(changes) {
  const fields = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...view, ...changes })) {
    if (value === FIRST_VIEW[name]) continue;
    for (const text of [value].flat()) fields.append(name, text);
  }
  const address = new URL(location.href);
  address.hash = fields.toString();
  return address.href;
}

/**
 * Change the view. With `replace`, Back skips the view that is left.
 * With `reveal`, the page moves to the chosen test or call.
 * With `point`, Back gives the focus to that point of a plot again.
 */
function go(changes, { replace = false, reveal = false, point = null } = {}) {
  const address = addressOf(changes);
  if (replace || (address === location.href && !point)) {
    history.replaceState(null, "", address);
  } else {
    history.replaceState(point, "");
    history.pushState(null, "", address);
  }
  view = { ...view, ...changes };
  dispatchEvent(new CustomEvent("viewchange", { detail: { reveal } }));
}

const otherOpenTests = (test) => view.test.filter((id) => id !== test.id);
const isChosen = (test) => view.test.at(-1) === test.id;

/** Return the changes that open a test, and highlight one of its calls if a number is given. */
function opening(test, callNumber = "") {
  return { test: [...otherOpenTests(test), test.id], call: String(callNumber) };
}

/** Return the changes that close a test. */
function closing(test) {
  return { test: otherOpenTests(test), call: isChosen(test) ? "" : view.call };
}

const goToCall = (test, callNumber, point) => go(opening(test, callNumber), { reveal: true, point });

addEventListener("popstate", ({ state: point }) => {
  const before = view;
  view = viewInAddress();
  const reveal = view.test.at(-1) !== before.test.at(-1) || view.call !== before.call;
  dispatchEvent(new CustomEvent("viewchange", { detail: { reveal } }));
  if (point) byId(point.plot).querySelector("svg")?.dispatchEvent(new CustomEvent("return", { detail: point.index }));
});
