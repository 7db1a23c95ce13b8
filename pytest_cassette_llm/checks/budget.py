"""Check a test's calls against the limits of its `llm_budget` marker."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import plural
from pytest_cassette_llm.cassette.billing import Entry, entries, no_usage
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.checks.prices import Prices, parse_usd, usd
from pytest_cassette_llm.checks.thresholds import parse_count

# A budget has the limits of an `llm_budget` marker, by the names of its arguments.
Budget = dict[str, float]
_UNITS = {"calls": "calls", "input_tokens": "input tokens", "output_tokens": "output tokens"}
# A sum of costs that equals its limit must not fail through floating-point error.
_ROUNDING = 1e-12
_CALLS_SHOWN = 5


def parse_budget(given: Mapping[str, object]) -> Budget:
    """Return the budget that a marker's arguments set."""
    if not given:
        raise CassetteError("it has no limit. Give one, as in llm_budget(calls=3)")
    budget = Budget()
    for name, value in given.items():
        if name == "usd":
            budget[name] = parse_usd(value)
        else:
            budget[name] = parse_count(value)
    return budget


def check_budget(calls: Sequence[Call], budget: Budget, prices: Prices) -> str | None:
    """Return the failure's message if a limit is exceeded or can't be checked, or else `None`."""
    calls = [call for call in calls if not call._exchange.is_mcp]
    exceeded: list[str] = []
    details: list[str] = []
    unknown = Counter[str]()
    billed = list(zip(calls, entries(call._exchange for call in calls), strict=True))
    for name, limit in budget.items():
        known: list[tuple[Call, float]] = []
        reasons: list[str] = []
        for call, entry in billed:
            # A refused request or a tool's own traffic is free, so it needs no figure.
            if entry.is_free and name != "calls":
                continue
            amount, reason = _amount_used(call, entry, name, prices)
            if amount is not None:
                known.append((call, amount))
            if reason:
                reasons.append(reason)

        total = sum(amount for _, amount in known)
        if total > limit + _ROUNDING:
            exceeded.append(f"{_with_unit(name, total)}, over {name}={limit:.15g}")
            if name != "calls":
                details.extend(_largest_calls(known, name))

        # If every call is free, the limit would pass without having checked anything.
        if not known and not reasons:
            reasons = [no_usage(call._exchange) for call in calls if call._expects_usage]
        # The union keeps the larger count, so a call is not counted again for each limit.
        unknown |= Counter(reasons)

    if exceeded:
        advice = "Use less, or raise the limit in @pytest.mark.llm_budget."
        return "\n".join([f"LLM budget exceeded: {'; '.join(exceeded)}", *details, advice])
    if unknown:
        return _describe_unknown(unknown, len(calls))
    return None


def _amount_used(
    call: Call, entry: Entry, name: str, prices: Prices
) -> tuple[float | None, str | None]:
    """Return how much a call is known to count toward a limit, and why that may not be all."""
    if name == "calls":
        return 1, None
    # The usage was reported for another prompt.
    if call._exchange.accepted:
        return None, call._unchecked
    if name == "usd":
        return prices.cost(entry)
    if entry.usage is None:
        return None, entry.unknown or no_usage(call._exchange)
    tokens: int = getattr(entry.usage, name)
    # A stream that ended early has its whole input.
    return tokens, None if name == "input_tokens" else entry.unknown


def _describe_unknown(reasons: Counter[str], call_count: int) -> str:
    """Return the message for a budget that could not be checked."""
    share = "none of" if reasons.total() >= call_count else "only some of"
    lines = [f"The budget marker could check {share} this test's calls"]
    for reason, count in reasons.items():
        lines.append(f"  {count} {plural('call', count)}: {reason}")
    lines.append("Mend the cause, or limit only the number of calls.")
    return "\n".join(lines)


def _with_unit(name: str, amount: float) -> str:
    if name == "usd":
        return usd(amount)
    return f"{amount:,} {_UNITS[name]}"


def _largest_calls(known: list[tuple[Call, float]], name: str) -> Iterator[str]:
    """Yield a line for each of the calls that count most toward the named limit."""
    largest_first = sorted(known, key=lambda pair: pair[1], reverse=True)
    for call, amount in largest_first[:_CALLS_SHOWN]:
        model = call._exchange.model or "unknown model"
        yield f"  call {call._number}, {model}: {_with_unit(name, amount)}"
    if len(known) > _CALLS_SHOWN:
        yield f"  and {len(known) - _CALLS_SHOWN} more"
