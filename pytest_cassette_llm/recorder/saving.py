"""What a cassette holds after a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.recorder.turns import Turn

Key = Callable[[Request], str]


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


def shut_out(
    old: Sequence[Exchange], kept: Sequence[Exchange], turns: Sequence[Turn]
) -> str | None:
    """What went wrong, if good answers would be lost to a wrong key or a server that is down.

    An app with a fallback passes its test then too.
    """
    live = [turn.exchange.response for turn in turns if turn.exchange and not turn.recording]
    if all(each.problem for each in live) and any(not e.response.problem for e in {*old} - {*kept}):
        return next((each.problem for each in live if each.status in (None, 401, 403)), None)
    return None


def after_a_failure(
    old: Sequence[Exchange], turns: Sequence[Turn], owner: str | None, key: Key
) -> list[Exchange]:
    """All that was there, and the new successful calls, which were paid for.

    A good answer to a request whose old answers went unplayed takes the place of one of them.
    """
    kept = list(old)
    played = {turn.recording for turn in turns}
    replaceable: dict[str, list[int]] = {}
    for index, each in enumerate(old):
        if each not in played and not each.response.problem and each.test == owner:
            replaceable.setdefault(key(each.request), []).append(index)
    for turn in turns:
        new = None if turn.recording else _owned(turn, owner)
        if new is None or new.response.problem or _reports_an_error(new):
            continue
        if not (places := replaceable.get(key(new.request))):
            kept.append(new)
        elif not new.response.cut:
            kept[places.pop(0)] = new
    return kept


def _reports_an_error(exchange: Exchange) -> bool:
    """A 200 can end in an error event. A cut body can't be read, which is no error."""
    return bool(exchange.reply.error) and not exchange.response.cut


def _owned(turn: Turn, owner: str | None) -> Exchange | None:
    return turn.exchange and replace(turn.exchange, test=owner)
