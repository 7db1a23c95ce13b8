"""This module words what a user must hear about redaction while a cassette is recorded."""

from collections.abc import Iterable, Iterator

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST
from pytest_cassette_llm.cassette.redaction.secrets import Secrets


def notices(pairs: Iterable[tuple[Exchange, Exchange]], secrets: Secrets) -> Iterator[str]:
    """Yield the warnings for one test's calls, each given as it was made and as it is stored."""
    changed = [str(number) for number, pair in enumerate(pairs, 1) if _says_otherwise(*pair)]
    if changed:
        yield (
            f"a secret was removed from the model's answer in call {', '.join(changed)}. A replay "
            f"gives {PLACEHOLDER!r} in its place, so the test must not depend on that text."
        )
    for name in sorted(secrets.too_short):
        yield (
            f"the value of {name}, which llm_secrets names, is too short or too plain to search "
            "for, so it is stored wherever it appears without that name. "
            f"Use a value of {SHORTEST} or more characters that is not a word."
        )


def _says_otherwise(made: Exchange, stored: Exchange) -> bool:
    if made.response.chunks == stored.response.chunks:
        return False
    old, new = made.reply, stored.reply
    return old.text != new.text or old.tool_calls != new.tool_calls
