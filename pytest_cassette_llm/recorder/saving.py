"""What a cassette holds after a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from pytest_cassette_llm.cassette.exchange import Exchange
from pytest_cassette_llm.recorder.turns import Turn


def in_file_order(turns: Sequence[Turn]) -> list[Turn]:
    """As they were made, but for concurrent calls, whose order is chance.

    Those are sorted by length and fingerprint, which keeps a conversation's turns and a request's
    retries in order.
    """
    ordered: list[Turn] = []
    for _, group in groupby(turns, lambda turn: turn.overlapped or turn.off_thread):
        run = list(group)
        ordered += sorted(run, key=_content) if any(turn.overlapped for turn in run) else run
    return ordered


def _content(turn: Turn) -> tuple[int, str]:
    prompt = turn.exchange and turn.exchange.prompt
    return len(prompt.messages) if prompt else 0, turn.key


def after_a_pass(
    old: Sequence[Exchange], turns: Sequence[Turn], owner: str | None
) -> list[Exchange]:
    """Exactly the calls that it used, and those of the other tests that share the file."""
    used = dict.fromkeys(turn.recording or _owned(turn, owner) for turn in turns)
    others = [each for each in old if owner is not None and each.test != owner]
    taken = set(others)
    own = [each for each in used if each and each not in taken]
    place = next((index for index, each in enumerate(old) if each not in taken), len(old))
    return others[:place] + own + others[place:]


def after_a_failure(
    old: Sequence[Exchange],
    turns: Sequence[Turn],
    owner: str | None,
    key: Callable[[Exchange], str],
) -> list[Exchange]:
    """All that was there, and the new successful calls, which were paid for.

    A good answer to a request whose old answers went unplayed takes the place of one of them.
    """
    kept = list(old)
    played = {turn.recording for turn in turns}
    replaceable: dict[str, list[int]] = {}
    for index, each in enumerate(old):
        if each not in played and not each.response.problem and each.test == owner:
            replaceable.setdefault(key(each), []).append(index)
    for turn in turns:
        new = None if turn.recording else _owned(turn, owner)
        if new is None or new.response.problem or _reports_an_error(new):
            continue
        if not (places := replaceable.get(turn.key)):
            kept.append(new)
        elif not new.response.cut:
            kept[places.pop(0)] = new
    return kept


def _reports_an_error(exchange: Exchange) -> bool:
    """A 200 can end in an error event. A cut body can't be read, which is no error."""
    return bool(exchange.reply.error) and not exchange.response.cut


def _owned(turn: Turn, owner: str | None) -> Exchange | None:
    return turn.exchange and replace(turn.exchange, test=owner)
