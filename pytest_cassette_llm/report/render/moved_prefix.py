"""Word the failure of a test whose cached prefix moved."""

from collections.abc import Sequence

from pytest_cassette_llm.cassette.matching.difference import (
    ABSENT,
    Difference,
    differences,
    excerpts,
)
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.checks.prefix import Moved, Segment
from pytest_cassette_llm.wire.parts import Body

_CALLS_SHOWN = 3


def describe_moved(found: Sequence[Moved], scrubber: Scrubber) -> str:
    """Return the message for the calls in `found`, with every secret removed."""
    first, lost = found[0], sum(moved.lost for moved in found)
    lines = [
        f"The prompt prefix moved at {first.old.path} in call {first.call.number}: "
        f"about {lost:,} tokens would no longer be cached"
    ]
    for moved in found[:_CALLS_SHOWN]:
        sides = _shown(moved.old, scrubber), _shown(moved.new, scrubber)
        # If only a secret changed, the scrubbed sides are equal, and are shown whole.
        in_a_secret = Difference(moved.old.path, *sides)
        difference = next(differences(*sides, moved.old.path), in_a_secret)
        old, new = excerpts(difference)
        lines += [
            f"  call {moved.call.number} against call {moved.earlier.number}, {difference.path}",
            f"    - before  {old}",
            f"    + now     {new}",
            f"    about {moved.lost:,} of that call's {moved.of:,} input tokens lie at or after it",
        ]
    rest = found[_CALLS_SHOWN:]
    if rest:
        lines.append(f"  and {len(rest)} more")
    lines.append("Only add to the end of a prompt, and put what changes in the newest message.")
    return "\n".join(lines)


def _shown(segment: Segment, scrubber: Scrubber) -> object:
    if segment.value is None:
        return ABSENT
    # In a list it is scrubbed as one value, as it is inside a request.
    return scrubber.body(Body.of([segment.value])).value[0]
