"""The drift gate."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.checks.thresholds import Gate, Threshold

_ROUNDING = 1e-12


def check_drift(calls: Sequence[Measured], gate: Gate, whose: str = "") -> str | None:
    """The failure's message, if there is one. `whose` names a fixture that made the calls."""
    failed = [(call, limit) for call in calls if (limit := exceeded(call, gate))]
    if not failed:
        return nothing_checked("drift", calls) if gate.explicit and gate.is_on else None
    worst, limit = max(failed, key=lambda pair: abs(pair[0].drift or 0))
    lines = [
        f"Token drift {worst.drift:+.1%} exceeds the threshold of {limit} "
        f"({len(failed)} of {len(calls)} call{'s' * (len(calls) > 1)}{whose})"
    ]
    for call, limit in failed:
        lines += _describe(call, limit, gate.tolerance)
    lines.append(
        "Mend the counter, fit the built-in one with `llm-cassette calibrate`, or allow more "
        "with @pytest.mark.llm_drift."
    )
    return "\n".join(lines)


def exceeded(call: Measured, gate: Gate) -> Threshold | None:
    if call.unchecked or call.estimate is None or call.drift is None:
        return None
    limit = gate.over if call.drift > 0 else gate.under
    if limit is None or limit.fraction is None or abs(call.drift) <= limit.fraction + _ROUNDING:
        return None
    return limit if abs(call.estimate.tokens - (call.reported or 0)) > gate.tolerance else None


def nothing_checked(check: str, calls: Sequence[Measured]) -> str | None:
    """A gate that a marker asked for must be able to fail."""
    reasons = Counter(call.unchecked for call in calls)
    if not reasons or None in reasons:
        return None
    lines = [f"  {count} call{'s' * (count > 1)}: {why}" for why, count in reasons.items()]
    head = f"The {check} marker could check none of this test's calls"
    return "\n".join([head, *lines, "Mend the cause, or take the marker off."])


def _describe(call: Measured, limit: Threshold, tolerance: int) -> Iterator[str]:
    estimate = call.estimate
    assert estimate
    yield f"  call {call.number}, {call.exchange.model or 'unknown model'}"
    yield f"    estimate   {estimate.tokens:,} ({estimate.source})"
    if estimate.parts:
        yield "               = " + " + ".join(f"{size:,} {name}" for name, size in estimate.parts)
    yield f"    reported   {call.reported:,}"
    yield f"    drift      {call.drift:+.1%}"
    allowance = f", with a tolerance of {tolerance} tokens" if tolerance else ""
    yield f"    threshold  {limit}, set by {limit.source}{allowance}"
    if estimate.note:
        yield f"    note       {estimate.note}"
