"""This module gives a recorded answer to an adapter, piece by piece."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Failure, Response
from pytest_cassette_llm.cassette.redaction.response_headers import as_pairs
from pytest_cassette_llm.recorder.outgoing import Headers

_RETRIED = (408, 409, 429)


@dataclass(frozen=True)
class Playback:
    """An answer that an adapter hands to its library in place of sending the request."""

    response: Response
    overread: Callable[[], CassetteMiss] | None = None
    """This gives the error for an app that reads past the end of a recording that was cut."""

    @property
    def headers(self) -> Headers:
        response, headers = self.response, dict(self.response.headers)
        if response.status in _RETRIED or (response.status or 0) >= 500:
            # SDKs prefer this header to Retry-After, which stays for the app to see.
            headers["retry-after-ms"] = "1"
        if not (response.framing or response.cut or response.failure):
            headers["content-length"] = str(sum(map(len, response.chunks)))
        return as_pairs(headers)

    def chunks(self, as_error: Callable[[Failure], Exception]) -> Iterator[bytes]:
        """Yield the body, and then raise the error that ended the call, if one did."""
        yield from self.response.chunks
        if self.response.failure:
            raise as_error(self.response.failure)
        if self.response.cut and self.overread:
            raise self.overread()
