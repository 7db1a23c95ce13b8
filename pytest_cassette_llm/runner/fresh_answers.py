"""This module compares the answers of a live run with their recordings, and gates on the result."""

from collections.abc import Sequence

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Exchange, own_calls
from pytest_cassette_llm.report.comparison import compare, describe_changes
from pytest_cassette_llm.report.schema import Comparison
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.settings import Mode


def compare_use(use: CassetteUse, stored: Sequence[Exchange], *, whole: bool) -> Comparison | None:
    """Return how a use's fresh answers differ from `stored`, or `None` if it has none to compare.

    `whole` says that the use has made all its calls, so a recording that is left was removed.
    """
    session = use.session
    if use.by_vcr or session.settings.mode.replays or not stored:
        return None
    calls = [call for call in session.calls() if call.exchange and not call.exchange.scripted]
    fresh = [call.exchange for call in calls if call.exchange]
    callers = [call.delivery.caller.name if call.delivery else None for call in calls]
    own = own_calls(stored, session.settings.owner)
    found = compare(own or stored, fresh, session.matcher, callers)
    if not (own and whole):
        found["changes"] = [each for each in found["changes"] if each["change"] != "removed"]
    return found


def check_changes(use: CassetteUse, gated: Sequence[str], *, is_a_fixture: bool) -> str | None:
    """Return the failure's message if answers differ in what `--llm-fail-on-change` names."""
    # A fixture's teardown is still to come.
    found = compare_use(use, use.session.stored.exchanges, whole=not is_a_fixture)
    changes = found["changes"] if found else []
    changes = [each for each in changes if set(gated) & set(each["differs_in"])]
    if not changes:
        return None
    differing = [name for name in gated if any(name in each["differs_in"] for each in changes)]
    whose = f" of {use.label}" if is_a_fixture else ""
    calls = counted(len(changes), "call")
    lines = [f"LLM answers changed in {', '.join(differing)} ({calls}{whose})"]
    lines += [text for text, _ in describe_changes(changes)]
    command = use.session.settings.command(Mode.ALL)
    lines.append(f"If the change is fine, record it without --llm-fail-on-change: {command}")
    return "\n".join(lines)
