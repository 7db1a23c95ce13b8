"""The order of a run's calls: in the file, and for the estimator."""

from collections.abc import Sequence
from itertools import groupby

from pytest_cassette_llm.cassette.estimates import Timeline
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.turns import Turn


def in_file_order(turns: Sequence[Turn], matcher: Matcher) -> list[Turn]:
    """As they were made, but for concurrent calls, whose order is chance.

    Those are sorted by length and fingerprint, which keeps a conversation's turns and a request's
    retries in order.
    """
    if matcher.rules.match == "sequence":
        return list(turns)
    ordered: list[Turn] = []
    for _, group in groupby(turns, lambda turn: turn.overlapped or turn.off_thread):
        run = list(group)
        concurrent = any(turn.overlapped for turn in run)
        ordered += sorted(run, key=lambda turn: _content(turn, matcher)) if concurrent else run
    return ordered


def _content(turn: Turn, matcher: Matcher) -> tuple[int, str]:
    if not (call := turn.exchange):
        return 0, ""
    return len(call.prompt.messages) if call.prompt else 0, matcher.key(call.request)


def timeline(turns: Sequence[Turn], recordings: Recordings) -> Timeline:
    """In the order of the file, or of the file that this run would write.

    So a call has the same estimate while it is recorded and on every replay.
    """
    answered: dict[Exchange, list[Exchange]] = {}
    if all(turn.recording for turn in turns):
        answered = {each: [] for each in recordings.own}
    for turn in in_file_order(turns, recordings.matcher):
        if call := turn.exchange:
            answered.setdefault(turn.recording or call, []).append(call)
    stale = {turn.exchange for turn in turns if turn.stale}
    return [
        (calls[0] if calls and calls[0] not in stale else recording, calls)
        for recording, calls in answered.items()
    ]
