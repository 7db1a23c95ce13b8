// What an open test shows: why it failed, how its answers changed, and its calls.

const CALLS_AT_ONCE = 50;

function aboutView(test, search) {
  const { threshold } = test;
  let gate = "no drift threshold";
  if (hasThreshold(test)) {
    gate = `drift threshold ${range(threshold)}`;
    if (threshold.tolerance) gate += `, with a tolerance of ${counted(threshold.tolerance, "token")}`;
  }
  return html("p", { class: "facts quiet" },
    html("span", { class: "code" }, search.marked(test.cassette)),
    html("span", {}, gate));
}

function failureView(test, search) {
  if (test.failure) return html("div", { class: "failure words code" }, search.marked(test.failure));
  if (!hasFailed(test)) return null;
  return html("p", { class: "failure" }, "This report doesn't hold the reason for the failure. See pytest's output.");
}

function changeView(change) {
  return html("div", { class: "small" },
    html("span", { class: "warn" }, `Call ${change.call} ${change.change}: `), change.request,
    change.path && [
      html("div", { class: "code bad" }, `- ${change.path}: ${change.old}`),
      html("div", { class: "code good" }, `+ ${change.path}: ${change.new}`),
    ]);
}

/** A transcript draws a test's calls as they are asked for, since there may be thousands. */
class Transcript {
  constructor(test, search) {
    this.test = test;
    this.search = search;
    this.calls = html("div", {});
    this.more = button({ class: "more" }, () => {
      const first = this.calls.childElementCount;
      this.showCalls(first + CALLS_AT_ONCE);
      this.calls.children[first].focus();
    });
    this.element = html("td", { colspan: FIGURES.length + 1 },
      aboutView(test, search),
      failureView(test, search),
      changesOf(test).map(changeView),
      test.calls.length ? this.calls : html("p", { class: "quiet" }, "No call was answered."),
      this.more);
    this.showCalls(CALLS_AT_ONCE);
  }

  /** Make sure that the first `count` calls are drawn. */
  showCalls(count) {
    const added = this.test.calls.slice(this.calls.childElementCount, count);
    filled(this.calls, {}, added.map((call) => callView(this.test, call, this.search)));
    const left = this.test.calls.length - this.calls.childElementCount;
    this.more.hidden = left === 0;
    this.more.textContent = `Show more (${counted(left, "call")} left)`;
  }

  /** Highlight the call whose number is this text, and no other. */
  highlight(callNumber) {
    this.calls.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const index = this.test.calls.findIndex((call) => String(call.number) === callNumber);
    if (index < 0) return;
    this.showCalls(index + 1);
    this.calls.children[index].setAttribute("aria-current", "true");
  }
}
