"""The engine: how a count that the provider reported bears on a later prompt.

The drift gate and the token API both take their figures from here, so they can't disagree. Each
of them only decides which earlier count a prompt continues. The rule is:

    estimate = the earlier count
             + the change in system prompt, tools and settings
             - the thinking that the model has dropped since
             + the size of the new messages * this conversation's correction
             + the size of the new media

The engine sees outlines, which are already sized. It reads no text and no provider's shape, so any
way of sizing a tally can run on it.
"""

import math
from itertools import islice, takewhile

import msgspec

from pytest_cassette_llm.tokens._outline import Outline, Prefix, SizedTally
from pytest_cassette_llm.tokens._rates import ModelRates
from pytest_cassette_llm.tokens._tally import OLD_NAMES, SUMMARY, THINKING

Parts = dict[str, float]
"""An estimate's tokens, under the names that a drift failure shows."""

UNEXPLAINED = 1.5
"""A first count this many times its size holds a fixed cost that the request doesn't show."""

_REASONING_STEP = 64
"""OpenAI rounds the reasoning tokens that it reports down to a multiple of this."""

_OUTPUT_FRAMING = 8
"""An answer's output count may be this far above its size in a prompt."""

_NO_MESSAGES = Prefix()


class Correction(msgspec.Struct, frozen=True):
    """The tokens that the provider counted for a conversation's messages, and their size."""

    # Both start above zero, so that a few short messages move the factor little.
    counted: float = 50.0
    sized: float = 50.0

    @property
    def factor(self) -> float:
        """The number by which the size of a new message is multiplied."""
        return self.counted / self.sized

    def after(self, counted: float, sized: float) -> "Correction":
        """Return the correction once messages of size `sized` were counted as `counted`."""
        if counted <= 0 or sized <= 0:
            return self
        return Correction(self.counted + counted, self.sized + sized)


class Count(msgspec.Struct, frozen=True):
    """The input tokens of one prompt, and what its conversation had shown by then."""

    outline: Outline
    tokens: int
    correction: Correction
    reasoning: int = 0
    """The tokens that the model spent on thinking in its reply, or 0 if they are not known."""
    reported: bool = True
    """False for a count that was worked out after the history had been edited."""
    output: int = 0
    """All the tokens of its reply, or 0 if they are not known."""


def first_count(outline: Outline, tokens: int, reasoning: int = 0) -> Count:
    """Return the count of a prompt that continues no earlier one."""
    correction = Correction()
    sized = outline.messages.size
    if sized and not outline.unsized and not outline.messages.with_media:
        ratio = tokens / outline.size
        # A count far from its size shows a hidden prompt, and says nothing about the text.
        if 0.5 < ratio < UNEXPLAINED:
            # The count mixes in the fixed cost, so it tells only as far as messages fill it.
            weight = sized * (sized / outline.size) ** 2
            correction = correction.after(ratio * weight, weight)
    return Count(outline, tokens, correction, reasoning)


def next_count(
    earlier: Count, now: Outline, rates: ModelRates, tokens: int, reasoning: int = 0
) -> Count:
    """Return the count of a prompt that continues `earlier`, with the correction updated."""
    then = earlier.outline
    correction = earlier.correction
    if earlier.reported and _adds_only_visible_messages(then, now, rates):
        correction = correction.after(tokens - earlier.tokens, now.size - then.size)
    return Count(now, tokens, correction, reasoning)


def parts_without_count(now: Outline, rates: ModelRates) -> Parts:
    """Return the estimate of a prompt from its size alone."""
    media = media_size(_NO_MESSAGES, now.messages, rates)
    return {**now.fixed.parts, "new messages": now.messages.size - media, "media": media}


def parts_after_stored(earlier: Count, now: Outline, rates: ModelRates) -> Parts:
    """Return the estimate of a prompt that holds only what it adds to a call the provider keeps."""
    parts = {"measured prefix": float(earlier.tokens)}
    for name, size in parts_without_count(now, rates).items():
        parts[name] = size - earlier.outline.fixed.parts.get(name, 0)
    parts["new messages"] *= earlier.correction.factor
    # The model drops its thinking once the user speaks again.
    dropped = earlier.reasoning if now.messages.turns else 0
    parts["stored answer"] = max(earlier.output - dropped, 0) + rates.per.get("stored answer", 0)
    return parts


def parts_since(earlier: Count, now: Outline, rates: ModelRates) -> Parts:
    """Return the estimate of a prompt that continues `earlier`: that count, and each change."""
    then = earlier.outline
    parts = {"measured prefix": float(earlier.tokens)}
    for name, size in now.fixed.parts.items():
        parts[name] = _tokens_of_change(earlier, size - then.fixed.parts[name])
    dropped = dropped_thinking(then, now)
    parts["dropped thinking"] = _tokens_of_change(earlier, dropped)

    # The correction is learned from readable text, so it does not apply to encrypted thinking or
    # to media.
    sealed = _sealed_size(then, now, rates)
    media = media_size(then.messages, now.messages, rates)
    new = now.messages.size - then.messages.size - dropped - sealed - media
    parts["new messages"] = max(new, 0) * earlier.correction.factor
    parts["thinking sent back"] = _thinking_sent_back(sealed, earlier, now, rates)
    parts["media"] = media
    return parts


def shared_error(similar: Count, now: Outline) -> float:
    """Return the part of another prompt's error that falls on what `now` has in common with it.

    The two prompts have the same fixed cost, but neither continues the other.
    """
    then = similar.outline
    if not then.size:
        return 0
    its_messages = {prefix.last for prefix in then.messages.shrinking()}
    our_messages = {prefix.last for prefix in now.messages.shrinking()}
    shared = then.fixed.size + sum(message.size for message in its_messages & our_messages)
    return (similar.tokens - then.size) * min(shared / then.size, 1)


def whole_parts(parts: Parts) -> dict[str, int]:
    """Return the parts as whole numbers, without those that round to nothing."""
    rounded = {name: round(tokens) for name, tokens in parts.items()}
    return {name: tokens for name, tokens in rounded.items() if tokens}


def total(parts: Parts) -> int:
    """Return the estimate. Each part is rounded first, so that a breakdown adds up to it."""
    return max(sum(map(round, parts.values())), 0)


def tokens_still_sent(earlier: Count, now: Outline) -> int:
    """Return what the prompt that `earlier` counted costs as the start of `now`."""
    dropped = dropped_thinking(earlier.outline, now)
    return max(earlier.tokens + round(_tokens_of_change(earlier, dropped)), 0)


def dropped_thinking(then: Outline, now: Outline) -> float:
    """Return how the size of the messages of `then` has changed, if the user has spoken since."""
    if now.messages.turns > then.messages.turns:
        return then.messages.old_size - then.messages.size
    return 0


def adds_unsized(then: Outline, now: Outline) -> bool:
    """Return whether `now` has something unsized that `then` did not have."""
    if now.fixed is not then.fixed and now.fixed.unsized:
        return True
    return now.messages.with_unsized > then.messages.with_unsized


def _adds_only_visible_messages(then: Outline, now: Outline, rates: ModelRates) -> bool:
    """Return whether the difference of the two counts is the cost of text that was sized."""
    return (
        now.fixed is then.fixed
        and not adds_unsized(then, now)
        and not dropped_thinking(then, now)
        and not _sealed_size(then, now, rates)
        and not _adds_summary(then, now, rates)
        and now.messages.with_media == then.messages.with_media
    )


def media_size(then: Prefix, now: Prefix, rates: ModelRates) -> float:
    """Return the size of the media in the messages that `now` adds."""
    if now.with_media == then.with_media:
        return 0
    return sum(rates.media_size(tally) for tally, _ in now.added_since(then) if tally.has_media)


def _sealed_size(then: Outline, now: Outline, rates: ModelRates) -> float:
    """Return the size of the encrypted thinking in the messages that `now` adds."""
    size = 0.0
    for tally, is_old in now.messages.added_since(then.messages):
        if tally.has_thinking:
            size += rates.sealed_size(tally, is_old)
    return size


def _tokens_of_change(earlier: Count, change: float) -> float:
    """Return the tokens that a change of size adds to the prompt that `earlier` counted."""
    # What is removed takes its share of the count with it. That share is unknown if the count
    # includes something unsized.
    if change < 0 and not earlier.outline.unsized:
        return change * earlier.tokens / earlier.outline.size
    return change


def _thinking_sent_back(guess: float, earlier: Count, now: Outline, rates: ModelRates) -> float:
    """Return the tokens in the encrypted thinking that `now` adds, given a guess from its length.

    A reply may report no reasoning tokens or round them, and its thinking may come back as a
    summary. But all of it was billed as output, so it is what that count has beyond the answer.
    """
    has_summary = _adds_summary(earlier.outline, now, rates)
    if not (guess or has_summary):
        return 0
    reasoning = earlier.reasoning
    is_rounded = _may_be_rounded(reasoning, rates)
    # The reasoning tokens include what a summary was sized for.
    by_reasoning = guess if has_summary else tokens_of_sealed(guess, reasoning, rates)
    if not earlier.output or (reasoning and not is_rounded and not has_summary):
        return by_reasoning

    answer = _answer(earlier.outline.messages, now.messages)
    readable = sum(message.size - rates.sealed_size(message.tally, False) for message in answer)
    hidden = earlier.output - readable * earlier.correction.factor
    if is_rounded and not has_summary and hidden < reasoning + _OUTPUT_FRAMING:
        return by_reasoning  # The output count was rounded with them.
    if reasoning:
        hidden = min(hidden, reasoning + _REASONING_STEP * is_rounded)
    if has_summary:
        return max(hidden, guess)
    return hidden if _is_of_that_reply(guess, hidden) else by_reasoning


def _adds_summary(then: Outline, now: Outline, rates: ModelRates) -> bool:
    """Return whether `now` adds a summary of thinking that the model has not dropped."""
    return any(
        SUMMARY in tally.marks and rates.per.get(OLD_NAMES[THINKING] if is_old else THINKING)
        for tally, is_old in now.messages.added_since(then.messages)
    )


def _answer(then: Prefix, now: Prefix) -> list[SizedTally]:
    """Return the messages that `now` adds before a tool or the user speaks."""
    added = reversed(list(islice(now.shrinking(), now.length - then.length)))
    same_turn = (prefix.last for prefix in added if prefix.turns == then.turns)
    return list(takewhile(lambda message: "tool result" not in message.tally.features, same_turn))


def tokens_of_sealed(guess: float, reported: int, rates: ModelRates) -> float:
    """Return the tokens in encrypted thinking, given a guess from its length.

    The reply that made it reported its reasoning tokens, which is the better figure.
    """
    if not _is_of_that_reply(guess, reported):
        return guess
    if _may_be_rounded(reported, rates):
        return min(max(guess, reported), reported + _REASONING_STEP)
    return reported


def _is_of_that_reply(guess: float, counted: float) -> bool:
    """Return whether a reply's count of its thinking is near enough to be of this thinking."""
    # A guess of less than a token is that of a stub, to which a recording has cut the text.
    most = math.inf if 0 < guess < 1 else guess * 2
    return guess / 2 < counted < most


def _may_be_rounded(reasoning: int, rates: ModelRates) -> bool:
    return bool(reasoning) and not (reasoning % _REASONING_STEP or rates.style.exact_reasoning)
