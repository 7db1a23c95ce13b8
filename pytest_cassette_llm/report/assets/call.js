// One call: its figures, what it sent and what came back.

const LONGEST_OPEN_BLOCK = 1500;
const LONGEST_PREVIEW = 200;

/** Return a box that shows only its heading and a line of its text, unless the search is in it. */
function folded(style, heading, text, content, search) {
  const preview = html("span", { class: "preview" }, text && ` · ${text.slice(0, LONGEST_PREVIEW)}`);
  const box = html("details", { class: style }, html("summary", {}, search.marked(heading), preview), content);
  box.open = search.isIn(heading) || search.isIn(text);
  return box;
}

/** Return a block of any kind. One that the page doesn't know is shown as code under its kind. */
function blockView(block, isAnswer, search) {
  const words = html("div", { class: "words" }, search.marked(block.text));
  words.classList.toggle("code", !["text", "thinking"].includes(block.kind));
  words.classList.toggle("bad", block.kind === "error");
  const heading = block.kind === "text" ? block.name : `${block.kind} ${block.name}`.trim();
  // What a model said is always shown. What it was given, by the app or by a tool, may be very long.
  const isSpoken = isAnswer && block.role === "assistant";
  const isLong = !isSpoken && block.text.length > LONGEST_OPEN_BLOCK;

  let said;
  if (isLong || ["definition", "thinking"].includes(block.kind)) {
    said = folded("said", heading || counted(block.text.length, "character"), block.text, words, search);
  } else {
    said = html("div", { class: "said" }, heading && html("div", { class: "kind" }, search.marked(heading)), words);
  }
  return html("div", { class: isAnswer ? "block answer" : "block" }, html("div", { class: "role" }, block.role), said);
}

function factsOf(call, search) {
  const facts = [];
  const add = (words, style = "quiet") => facts.push(html("span", { class: style }, search.marked(words)));
  if (call.model) add(call.model, "");
  if (call.mcp) add("MCP");
  if (sourceOf(call)) add(sourceOf(call));
  if (call.input_tokens !== null) {
    const cached = call.cache_read_tokens ? ` (${number(call.cache_read_tokens)} cached)` : "";
    add(`${number(call.input_tokens)} in${cached}, ${number(call.output_tokens)} out`);
  }
  if (call.cost_usd !== null) add(usd(call.cost_usd));
  if (isUnpriced(call)) add(`no price for ${unpricedPart(call)}`, "warn");
  if (call.estimate !== null) {
    let words = `estimate ${number(call.estimate)}`;
    if (call.estimator) words += ` (${call.estimator})`;
    if (call.drift !== null && reportedCount(call) !== call.input_tokens) {
      words += ` against ${number(reportedCount(call))} reported`;
    }
    if (call.drift !== null) words += `, drift ${signed(call.drift)}`;
    if (call.over_threshold) add(`${words}, past the threshold`, "bad");
    else add(words);
  }
  if (call.transcript?.finish_reason) add(`finish: ${call.transcript.finish_reason}`);
  if (call.stale && !call.unchecked?.includes(call.stale)) add(`stale (${call.stale})`, "warn");
  if (call.unchecked) add(`unchecked (${call.unchecked})`, "warn");
  return facts;
}

/** Return a button that leads to a call. */
function callLink(test, callNumber, words) {
  return button({ class: "link" }, () => goToCall(test, callNumber), words);
}

function exchangeView(test, transcript, search) {
  const { request, settings, repeats_call, repeated_blocks, sent, answer } = transcript;
  const settingsView = html("div", { class: "words code quiet" }, search.marked(settings));
  return [
    folded("request", request, settings, settingsView, search),
    repeats_call && html("div", { class: "block small quiet" }, html("span", {}), html("span", {},
      `… ${counted(repeated_blocks, "block")} as in `, callLink(test, repeats_call, `call ${repeats_call}`), ", then")),
    sent.map((block) => blockView(block, false, search)),
    answer.map((block) => blockView(block, true, search)),
  ];
}

function callView(test, call, search) {
  // The heading puts the call in the address, from where it can be sent to someone.
  const choose = () => go(opening(test, call.number));
  const heading = html("h3", {}, button({ class: "link" }, choose, `Call ${call.number}`));
  return html("section", { class: "call", tabindex: -1 },
    html("div", { class: "facts" }, heading, factsOf(call, search)),
    call.transcript && exchangeView(test, call.transcript, search));
}
