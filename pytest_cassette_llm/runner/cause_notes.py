"""This module writes down, where a test ran, the causes of its miss and what it accepted."""

from pytest_cassette_llm.cassette.billing import entries
from pytest_cassette_llm.cassette.model import own_calls
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.recorder.causes import Cause
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.cause_summary import Fate, Note


def note_of_miss(test: str, fate: Fate, sessions: list[Session], prices: Prices) -> Note | None:
    """Return the note for a test's first miss, if it had one and its cause is known."""
    session = next((each for each in sessions if each.misses), None)
    finding = session.misses.first_finding() if session else None
    if session is None or finding is None:
        return None
    causes = _scrubbed(finding.causes, session)
    cost = _cost_of_the_rest(session, prices)
    return Note(name=test, fate=fate, causes=causes, can_accept=finding.can_accept, cost=cost)


def note_of_accepting(use: CassetteUse) -> Note | None:
    """Return the note for a finished test or fixture, if it was given answers by accepting."""
    causes = _scrubbed(use.session.accepted_causes(), use.session)
    if not causes:
        return None
    fate: Fate = "accepted" if use.passed and not use.session.misses else "not accepted"
    return Note(name=use.label, fate=fate, causes=causes, can_accept=False, cost=None)


def _cost_of_the_rest(session: Session, prices: Prices) -> float | None:
    """Return the cost of the test's recordings that were not played, which new calls replace."""
    played = {call.recording for call in session.calls()}
    own = own_calls(session.stored.exchanges, session.options.owner)
    rest = [each for each in own if each not in played]
    costs = [prices.cost(entry) for entry in entries(rest)]
    if not costs or any(unknown for _, unknown in costs):
        return None
    return sum(amount or 0 for amount, _ in costs)


def _scrubbed(causes: list[Cause], session: Session) -> list[Cause]:
    """Return the causes without the secrets that the test has made known since they were found."""
    scrub = session.matcher.scrubber.secrets.text
    clean = []
    for cause in causes:
        copy = cause.copy()
        copy["what"] = scrub(cause["what"])
        if "old" in cause:
            copy["old"], copy["new"] = scrub(cause["old"]), scrub(cause["new"])
        clean.append(copy)
    return clean
