"""The errors that users see, and recorded text made safe for a terminal."""

import re

# The control characters but tab and line feed, Unicode's line separators and direction
# overrides, and lone surrogates, which can't be encoded.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text with an escape in place of each character that a terminal would obey."""
    return _CONTROL.sub(_escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return ascii(found[0]).strip("'")


class _Printable(BaseException):
    """An error whose message is safe to print, since it may quote a recording."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class CassetteError(_Printable, Exception):
    """A file, a setting or an estimator can't be used. The message says why and what to do.

    Example:
        try:
            cassette = Cassette.load("chat.llm.json")
        except CassetteError as error:
            sys.exit(str(error))
    """


class UnreadFormat(CassetteError):
    """A file that is whole, but in a format that we don't read. The message says what to do."""

    def __init__(self, message: str, *, is_known: bool = False) -> None:
        super().__init__(message)
        self.is_known = is_known  # The message names the tool that wrote it.


class CassetteMiss(_Printable):
    """A request was not sent: the cassette has no answer for it, or a limit forbids it.

    It is no `Exception`, so that an SDK neither retries it nor reports it as a connection error.
    It fails the test even if the app catches it. To assert that a request misses:

        with llm_cassette.expect_miss():
            agent.run("a new question")
    """
