// The filter: which tests it keeps, in which calls its words are, and where they stand in a text.

const KINDS = new Map([
  ["all", () => true],
  ["failed", hasFailed],
  ["over", (test) => test.totals.calls_over_threshold > 0],
  ["unchecked", (test) => test.totals.calls_unchecked > 0],
  ["stale", (test) => staleCalls(test) > 0],
  ["changed", (test) => changesOf(test).length > 0],
]);

// A term is a phrase in straight or curly quotes, which may still lack its end, or else a word.
const TERM = /["“”]([^"“”]*)["“”]?|\S+/g;

/** Return a pattern for each term of a query. Case and the kind of spacing make no difference. */
function termsOf(query) {
  const patterns = [];
  for (const [whole, phrase] of query.matchAll(TERM)) {
    const term = (phrase ?? whole).trim();
    const literal = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    if (term) patterns.push(new RegExp(literal.replace(/\s+/g, "\\s+"), "i"));
  }
  return patterns;
}

/** Return what the page shows of a call, but for its figures and labels. */
function textsOfCall(call) {
  const texts = [call.model, sourceOf(call), call.estimator, call.unchecked, call.stale, call.unpriced];
  if (call.transcript) {
    const { request, settings, finish_reason, sent, answer } = call.transcript;
    texts.push(request, settings, finish_reason);
    for (const block of [...sent, ...answer]) texts.push(block.name, block.text);
  }
  return texts;
}

const holds = (texts, term) => texts.some((text) => text && term.test(text));

/** One query, put to any test or text. */
class Search {
  constructor(query) {
    this.terms = termsOf(query);
    this.anyTerm = new RegExp(`(${this.terms.map((term) => term.source).join("|")})`, "i");
  }

  /** Return whether every term is somewhere in the test. */
  keeps(test) {
    const changed = changesOf(test).flatMap(differencesOf).flatMap((found) => [found.old, found.new]);
    const ownTexts = [test.id.slice(sharedFolder.length), cassetteOf(test), test.failure, ...changed];
    // The shared folder is in no row, but a whole id that was pasted should find its test.
    const isInWholeId = (term) => term.test(test.id) && !term.test(sharedFolder);
    return this.terms.every((term) =>
      holds(ownTexts, term) || isInWholeId(term) || test.calls.some((call) => holds(textsOfCall(call), term)));
  }

  /** Return the test's calls that hold the most terms, if any holds one. */
  hitsIn(test) {
    let most = 1;
    let hits = [];
    for (const call of test.calls) {
      const count = this.terms.filter((term) => holds(textsOfCall(call), term)).length;
      if (count > most) [most, hits] = [count, []];
      if (count === most) hits.push(call);
    }
    return hits;
  }

  isIn(text) {
    return this.terms.some((term) => term.test(text));
  }

  /** Return a text as children for an element, with each term in it marked. */
  marked(text) {
    if (!this.isIn(text)) return [text];
    // `split` puts what the pattern's group matched at the odd places.
    return text.split(this.anyTerm).map((piece, index) => (index % 2 ? html("mark", {}, piece) : piece));
  }
}
