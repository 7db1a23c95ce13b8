"""This module checks a test's calls against the limits of its `llm_budget` marker."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import plural
from pytest_cassette_llm.checks.measured import Measured, no_usage
from pytest_cassette_llm.checks.prices import Prices, how_to_price, is_billed, parse_usd, usd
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


def check_budget(calls: Sequence[Measured], budget: Budget, prices: Prices) -> str | None:
    """Return the failure's message if a limit is exceeded or can't be checked, or else `None`."""
    exceeded: list[str] = []
    details: list[str] = []
    unknown = Counter[str]()
    for name, limit in budget.items():
        known: list[tuple[Measured, float]] = []
        missing: list[Measured] = []
        for call in calls:
            amount = _amount_used(call, name, prices)
            if amount is None:
                missing.append(call)
            else:
                known.append((call, amount))

        total = sum(amount for _, amount in known)
        if total > limit + _ROUNDING:
            exceeded.append(f"{_with_unit(name, total)}, over {name}={limit:.15g}")
            if name != "calls":
                details.extend(_largest_calls(known, name))

        # A refused request or a tool's own traffic is free, so it needs no figure. But if there is
        # nothing else, the limit would pass without having checked anything.
        unchecked = [call for call in missing if call.exchange.usage or is_billed(call.exchange)]
        if not known and not unchecked:
            unchecked = missing
        # The union keeps the larger count, so a call is not counted again for each limit.
        unknown |= Counter(_why_unknown(call) for call in unchecked)

    if exceeded:
        advice = "Use less, or raise the limit in @pytest.mark.llm_budget."
        return "\n".join([f"LLM budget exceeded: {'; '.join(exceeded)}", *details, advice])
    if unknown:
        return _describe_unknown(unknown, len(calls))
    return None


def _amount_used(call: Measured, name: str, prices: Prices) -> float | None:
    """Return how much a call counts toward the named limit, or `None` if that is unknown."""
    if name == "calls":
        return 1
    # A stale call's usage was reported for another request.
    if call.stale or not call.exchange.usage:
        return None
    if name == "usd":
        return prices.cost(call.exchange)
    tokens: int = getattr(call.exchange.usage, name)
    return tokens


def _why_unknown(call: Measured) -> str:
    if call.stale:
        return str(call.unchecked)
    if not call.exchange.usage:
        return no_usage(call.exchange)
    return f"no price for {call.exchange.model or 'an unnamed model'}. {how_to_price()}"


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


def _largest_calls(known: list[tuple[Measured, float]], name: str) -> Iterator[str]:
    """Yield a line for each of the calls that count most toward the named limit."""
    largest_first = sorted(known, key=lambda pair: pair[1], reverse=True)
    for call, amount in largest_first[:_CALLS_SHOWN]:
        model = call.exchange.model or "unknown model"
        yield f"  call {call.number}, {model}: {_with_unit(name, amount)}"
    if len(known) > _CALLS_SHOWN:
        yield f"  and {len(known) - _CALLS_SHOWN} more"
