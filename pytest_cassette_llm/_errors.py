"""The errors that users see, and the rule for putting recorded text in a terminal."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would obey: escapes, carriage returns, direction overrides."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _Printable(BaseException):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class CassetteError(_Printable, Exception):
    """A file, a setting or an estimator can't be used. The message says why and what to do."""


class CassetteMiss(_Printable):
    """A request was not sent: the cassette has no answer for it, or a limit forbids it.

    It is no `Exception`, so that an SDK neither retries it nor reports it as a connection error.
    """
