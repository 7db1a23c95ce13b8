// One test's calls, as a conversation.

const CALLS_AT_ONCE = 50;
const LONGEST_OPEN_BLOCK = 1500;

function blockView(block, isAnswer) {
  const isProse = block.kind === "text" || block.kind === "thinking";
  const style = `words ${isProse ? "" : "code"} ${block.kind === "error" ? "bad" : ""}`;
  const words = html("div", { class: style }, block.text);
  const kind = block.kind === "text" ? "" : `${block.kind} ${block.name}`.trim();
  const folded = ["definition", "thinking"].includes(block.kind)
    || (!isAnswer && block.text.length > LONGEST_OPEN_BLOCK);
  const said = folded
    ? html("details", { class: "said" },
      html("summary", {}, kind || counted(block.text.length, "character"),
        html("span", { class: "preview" }, ` · ${block.text.slice(0, 200)}`)),
      words)
    : html("div", { class: "said" }, kind && html("div", { class: "kind" }, kind), words);
  return html("div", { class: isAnswer ? "block answer" : "block" },
    html("div", { class: "role" }, block.role), said);
}

function callView(call) {
  const fact = (words, style = "quiet") => words && html("span", { class: style }, words);
  const cached = call.cache_read_tokens ? ` (${number(call.cache_read_tokens)} cached)` : "";
  const drift = call.drift === null ? "" : `, drift ${signed(call.drift)}`;
  const shown = call.transcript;
  return html("section", { class: "call" },
    html("div", { class: "facts" },
      html("h3", {}, `Call ${call.number}`),
      fact(call.model, ""),
      call.input_tokens !== null
        && fact(`${number(call.input_tokens)} in${cached}, ${number(call.output_tokens)} out`),
      call.cost_usd !== null && fact(usd(call.cost_usd)),
      call.estimate !== null
        && fact(`estimate ${number(call.estimate)}${drift}`, call.over_threshold ? "bad" : "quiet"),
      fact(shown?.finish_reason && `finish: ${shown.finish_reason}`),
      fact(call.unchecked && `unchecked (${call.unchecked})`, "warn")),
    shown && [
      html("details", {},
        html("summary", {}, shown.request, html("span", { class: "preview" }, ` ${shown.settings}`)),
        html("div", { class: "words code quiet" }, shown.settings)),
      shown.repeats_call && html("div", { class: "block small quiet" }, html("span", {}),
        `… ${counted(shown.repeated_blocks, "block")} as in call ${shown.repeats_call}, then`),
      ...shown.sent.map((block) => blockView(block, false)),
      ...shown.answer.map((block) => blockView(block, true)),
    ]);
}

function changeView(change) {
  return html("div", { class: "small" },
    html("span", { class: "warn" }, `Call ${change.call} ${change.change}: `), change.request,
    change.path && [
      html("div", { class: "code bad" }, `- ${change.path}: ${change.old}`),
      html("div", { class: "code good" }, `+ ${change.path}: ${change.new}`),
    ]);
}

function transcriptView(test) {
  const calls = html("div", {});
  const more = button({}, () => {
    const first = calls.childElementCount;
    showMore();
    filled(calls.children[first], { tabindex: -1 }, []).focus();
  });
  function showMore() {
    const from = calls.childElementCount;
    calls.append(...test.calls.slice(from, from + CALLS_AT_ONCE).map(callView));
    const left = test.calls.length - calls.childElementCount;
    more.hidden = !left;
    more.textContent = `Show more (${counted(left, "call")} left)`;
  }
  showMore();
  return [
    html("p", { class: "code quiet" }, test.cassette),
    ...(test.comparison?.changes ?? []).map(changeView),
    test.calls.length ? calls : html("p", { class: "quiet" }, "No call was answered."),
    more,
  ];
}
