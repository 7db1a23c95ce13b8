"""The most that a test may use."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.checks.measured import Measured, no_usage
from pytest_cassette_llm.checks.prices import Prices, how_to_price, is_billed, parse_usd, usd
from pytest_cassette_llm.checks.thresholds import parse_count

Budget = dict[str, float]
_UNITS = {"calls": "calls", "input_tokens": "input tokens", "output_tokens": "output tokens"}
_ROUNDING = 1e-12
_CALLS_SHOWN = 5


def parse_budget(given: Mapping[str, object]) -> Budget:
    if not given:
        raise CassetteError("it has no limit. Give one, as in llm_budget(calls=3)")
    return {name: (parse_usd if name == "usd" else parse_count)(v) for name, v in given.items()}


def check_budget(calls: Sequence[Measured], budget: Budget, prices: Prices) -> str | None:
    """The failure's message. A limit that can't be checked fails too."""
    over, details, unknown = [], list[str](), Counter[str]()
    for name, limit in budget.items():
        used = [(call, _used(call, name, prices)) for call in calls]
        known = [(call, amount) for call, amount in used if amount is not None]
        if (total := sum(amount for _, amount in known)) > limit + _ROUNDING:
            over.append(f"{_shown(name, total)}, over {name}={limit:.15g}")
            details += _largest(known, name) if name != "calls" else ()
        missing = [call for call, amount in used if amount is None]
        # A refused request or a tool's own traffic is free, unless there is nothing else to check.
        needed = [call for call in missing if call.exchange.usage or is_billed(call.exchange)]
        unknown |= Counter(map(_why_unknown, needed if known else needed or missing))
    if over:
        advice = "Use less, or raise the limit in @pytest.mark.llm_budget."
        return "\n".join([f"LLM budget exceeded: {'; '.join(over)}", *details, advice])
    if not unknown:
        return None
    some = "none of" if unknown.total() >= len(calls) else "only some of"
    lines = [f"  {count} call{'s' * (count > 1)}: {why}" for why, count in unknown.items()]
    head = f"The budget marker could check {some} this test's calls"
    return "\n".join([head, *lines, "Mend the cause, or limit only the number of calls."])


def _used(call: Measured, name: str, prices: Prices) -> float | None:
    if name == "calls":
        return 1
    if call.stale or not call.exchange.usage:
        return None
    return prices.cost(call.exchange) if name == "usd" else getattr(call.exchange.usage, name)


def _why_unknown(call: Measured) -> str:
    if call.stale:
        return str(call.unchecked)
    if not call.exchange.usage:
        return no_usage(call.exchange)
    return f"no price for {call.exchange.model or 'an unnamed model'}. {how_to_price()}"


def _shown(name: str, amount: float) -> str:
    return usd(amount) if name == "usd" else f"{amount:,} {_UNITS[name]}"


def _largest(known: list[tuple[Measured, float]], name: str) -> Iterator[str]:
    for call, amount in sorted(known, key=lambda pair: -pair[1])[:_CALLS_SHOWN]:
        model = call.exchange.model or "unknown model"
        yield f"  call {call.number}, {model}: {_shown(name, amount)}"
    if len(known) > _CALLS_SHOWN:
        yield f"  and {len(known) - _CALLS_SHOWN} more"
