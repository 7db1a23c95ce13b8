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
    cassetteOf(test) && html("span", { class: "code" }, search.marked(cassetteOf(test))),
    html("span", {}, gate));
}

function failureView(test, search) {
  if (test.failure) return html("div", { class: "failure words code" }, search.marked(test.failure));
  if (!hasFailed(test)) return null;
  return html("p", { class: "failure" }, "This report doesn't hold the reason for the failure. See pytest's output.");
}

function changeView(test, change, search) {
  // A removed call has its number in the old recording, so there is nothing to lead to.
  const name = `Call ${change.call}`;
  return html("div", { class: "change small" },
    change.change === "removed" ? name : callLink(test, change.call, name),
    html("span", { class: "warn" }, ` ${change.change}: `), change.request,
    differencesOf(change).map((found) => [
      html("div", { class: "code bad" }, search.marked(`- ${found.path}: ${found.old}`)),
      html("div", { class: "code good" }, search.marked(`+ ${found.path}: ${found.new}`)),
    ]));
}

/** Draws a test's calls as they are asked for, since there may be thousands. */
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
      changesOf(test).map((change) => changeView(test, change, search)),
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
