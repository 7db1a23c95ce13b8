"""Apply the checks that a test must pass once its body has run.

Each check runs only if it was asked for, so a plain replay estimates nothing.
"""

from collections.abc import Iterator, Sequence

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Exchange, own_calls
from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.report.schema import Comparison
from pytest_cassette_llm.settings import Mode


def failed_checks(use: CassetteUse, fixtures: list[CassetteUse]) -> list[str]:
    """Return a message for each check that the test fails.

    `use` is the test's own cassette, and `fixtures` are the cassettes of its fixtures.
    """
    secrets = use.session.matcher.scrubber.secrets
    return [secrets.text(message) for message in _verdicts(use, fixtures) if message]


def _verdicts(use: CassetteUse, fixtures: list[CassetteUse]) -> Iterator[str | None]:
    session, settings = use.session, use.session.settings
    yield session.script.describe_unused()
    if settings.gate.is_on:
        yield check_drift(session.measured(), settings.gate)
        # A fixture's drift fails each test that uses it. Unlike a marked test, a fixture may have
        # no call that can be checked.
        fixture_gate = settings.gate._replace(explicit=False)
        for fixture in fixtures:
            yield check_drift(fixture.session.measured(), fixture_gate, f" of {fixture.label}")
    if settings.stale == "fail":
        yield from map(_describe_stale, (use, *fixtures))
    if settings.stable_prefix:
        from pytest_cassette_llm.checks.prefix import describe_moved, moved_prefixes

        moved = list(moved_prefixes(session.measured()))
        if moved:
            yield describe_moved(moved, session.report_scrubber)
    if settings.fail_on_change:
        for checked in (use, *fixtures):
            yield _check_changes(checked, settings.fail_on_change, is_a_fixture=checked is not use)


def compare_use(use: CassetteUse, stored: Sequence[Exchange], *, whole: bool) -> Comparison | None:
    """Return how a use's fresh answers differ from `stored`, or `None` if it has none to compare.

    `whole` says that the use has made all its calls, so a recording that is left was removed.
    """
    session = use.session
    if use.by_vcr or session.settings.mode.replays or not stored:
        return None
    from pytest_cassette_llm.report.comparison import compare

    calls = [call for call in session.calls() if call.exchange and not call.exchange.scripted]
    fresh = [call.exchange for call in calls if call.exchange]
    callers = [call.delivery.caller.name if call.delivery else None for call in calls]
    own = own_calls(stored, session.settings.owner)
    found = compare(own or stored, fresh, session.matcher, callers)
    if not (own and whole):
        found["changes"] = [change for change in found["changes"] if change["change"] != "removed"]
    return found


def _check_changes(use: CassetteUse, gated: Sequence[str], *, is_a_fixture: bool) -> str | None:
    """Return the failure's message if answers differ in what `--llm-fail-on-change` names."""
    # A fixture's teardown is still to come.
    found = compare_use(use, use.session.stored.exchanges, whole=not is_a_fixture)
    changes = found["changes"] if found else []
    changes = [change for change in changes if set(gated) & set(change["differs_in"])]
    if not changes:
        return None
    from pytest_cassette_llm.report.comparison import describe_changes

    differing = [name for name in gated if any(name in change["differs_in"] for change in changes)]
    whose = f" of {use.label}" if is_a_fixture else ""
    calls = counted(len(changes), "call")
    lines = [f"LLM answers changed in {', '.join(differing)} ({calls}{whose})"]
    lines += [text for text, _ in describe_changes(changes)]
    command = use.session.settings.command(Mode.ALL)
    lines.append(f"If the change is fine, record it without --llm-fail-on-change: {command}")
    return "\n".join(lines)


def _describe_stale(use: CassetteUse) -> str | None:
    """Return the failure's message if a replayed call is stale."""
    settings = use.session.settings
    lines = [
        f"  call {call._number}: {reason}"
        for call in use.session.measured()
        if (reason := call._why_stale(settings.max_age))
    ]
    if not lines:
        return None
    head = f"--llm-stale=fail: {use.label} has {counted(len(lines), 'stale call')}"
    return "\n".join([head, *lines, f"To record it afresh: {settings.command(Mode.STALE)}"])
