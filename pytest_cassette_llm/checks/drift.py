"""Check that each call's token estimate is close enough to the provider's count."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_cassette_llm._wording import plural
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.checks.thresholds import Gate, Threshold

# A drift that equals its threshold must not fail through floating-point error.
_ROUNDING = 1e-12
# In a short prompt, no estimator can be counted on to come nearer than this.
_FEW_TOKENS = 8


def check_drift(calls: Sequence[Call], gate: Gate, whose: str = "") -> str | None:
    """Return the failure's message if the calls fail the gate, or else `None`.

    `whose` is added to the message, to name a fixture that made the calls.
    """
    failed = []
    for call in calls:
        limit = exceeded(call, gate)
        if limit is not None:
            failed.append((call, limit))
    if failed:
        return _describe_failure(failed, len(calls), gate.tolerance, whose)
    # A gate that a marker asked for must be able to fail.
    if gate.explicit and gate.is_on:
        return _describe_if_none_checked([call for call in calls if call._expects_usage])
    return None


def exceeded(call: Call, gate: Gate) -> Threshold | None:
    """Return the threshold that the call's drift exceeds, if any. An unchecked call passes."""
    if call._unchecked or call._estimate is None or call.drift is None:
        return None
    limit = gate.over if call.drift > 0 else gate.under
    if limit is None or limit.fraction is None:
        return None
    if abs(call.drift) <= limit.fraction + _ROUNDING:
        return None
    # In a short prompt, a few tokens are a large fraction.
    if abs(call._estimate.tokens - (call._reported or 0)) <= gate.tolerance:
        return None
    return limit


def _describe_if_none_checked(calls: Sequence[Call]) -> str | None:
    """Return a failure's message if there are calls and not one of them could be checked."""
    if not calls or any(call._unchecked is None for call in calls):
        return None
    lines = ["The drift marker could check none of this test's calls"]
    for reason, count in Counter(call._unchecked for call in calls).items():
        lines.append(f"  {count} {plural('call', count)}: {reason}")
    lines.append("Mend the cause, or take the marker off.")
    return "\n".join(lines)


def _describe_failure(
    failed: list[tuple[Call, Threshold]], call_count: int, tolerance: int, whose: str
) -> str:
    """Return the message for calls that drifted. Its first line has the worst of them."""
    worst, worst_limit = max(failed, key=lambda pair: abs(pair[0].drift or 0))
    lines = [
        f"Token drift {worst.drift:+.1%} exceeds the threshold of {worst_limit} "
        f"({len(failed)} of {call_count} {plural('call', call_count)}{whose})"
    ]
    for call, limit in failed:
        lines.extend(_describe_call(call, limit, tolerance))
    assert worst._estimate
    lines.append(f"{worst._estimate.advice}, or {_how_to_allow(worst, worst_limit)}.")
    return "\n".join(lines)


def _how_to_allow(call: Call, limit: Threshold) -> str:
    """Return the setting that would let the call pass, in words."""
    assert call._estimate
    difference = abs(call._estimate.tokens - (call._reported or 0))
    if difference <= _FEW_TOKENS:
        return f"allow so few tokens with a tolerance of {_FEW_TOKENS} (llm_drift_tolerance)"
    return f"raise the threshold that {limit.source} sets"


def _describe_call(call: Call, limit: Threshold, tolerance: int) -> Iterator[str]:
    """Yield the lines that show one call's estimate, count and threshold."""
    estimate = call._estimate
    assert estimate
    yield f"  call {call._number}, {call._exchange.model or 'unknown model'}"
    yield f"    estimate   {estimate.tokens:,} ({estimate.source})"
    if estimate.parts:
        yield "               = " + " + ".join(f"{size:,} {name}" for name, size in estimate.parts)
    yield f"    reported   {call._reported:,}"
    yield f"    drift      {call.drift:+.1%}"
    allowance = ""
    if tolerance:
        allowance = f", with a tolerance of {tolerance} tokens"
    yield f"    threshold  {limit}, set by {limit.source}{allowance}"
    if estimate.note:
        yield f"    note       {estimate.note}"
