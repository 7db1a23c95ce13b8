"""This module shows one of our cassettes as vcrpy shows its own, for tests that read `vcr`.

Such a test then goes on working after its marker has been swapped. The view is read-only.
"""

import http.client
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.urls import port_of
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.wire.json_values import encode


@dataclass(frozen=True)
class VcrRequest:
    """A request with the attributes that vcrpy gives one."""

    method: str
    uri: str
    url: str
    scheme: str
    host: str | None
    port: int
    path: str
    query: list[tuple[str, str]]
    body: bytes | None
    headers: dict[str, str]
    """A cassette holds only the headers that count in the fingerprint."""


class VcrView:
    """The value of the `vcr` fixture in a test that has one of our cassettes."""

    __slots__ = ("_session",)

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def requests(self) -> list[VcrRequest]:
        """These are the requests of the test's recordings, and then those of any new calls."""
        return [_as_request(each.request) for each in self._exchanges()]

    @property
    def responses(self) -> list[dict[str, Any]]:
        """These are the answers to `requests`, as the dicts that vcrpy stores."""
        return [_as_response(each.response) for each in self._exchanges()]

    @property
    def play_count(self) -> int:
        """This is the number of calls that have been answered from the file."""
        return sum(call.recording is not None for call in self._session.calls())

    @property
    def all_played(self) -> bool:
        """This is true if each of the test's recordings has been played."""
        return {call.recording for call in self._session.calls()}.issuperset(self._recordings())

    def __len__(self) -> int:
        return len(self._exchanges())

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"`vcr` has no {name} in a test with llm_cassette. It is a read-only view with "
            "requests, responses, play_count and all_played. Use the llm_cassette fixture instead."
        )

    def _recordings(self) -> list[Exchange]:
        session = self._session
        if not session.settings.mode.replays:
            return []
        owners = (None, session.settings.owner)
        return [e for e in session.stored.exchanges if e.test in owners and not e.set_aside]

    def _exchanges(self) -> list[Exchange]:
        # A recording that has been played is shown with the request as it was sent now.
        shown = {recording: recording for recording in self._recordings()}
        for call in self._session.calls():
            if call.exchange:
                shown[call.recording or call.exchange] = call.exchange
        return list(shown.values())


def _as_request(request: Request) -> VcrRequest:
    parts = urlsplit(request.url)
    return VcrRequest(
        method=request.method,
        uri=request.url,
        url=request.url,
        scheme=parts.scheme,
        host=parts.hostname,
        port=port_of(parts),
        path=parts.path,
        query=sorted(parse_qsl(parts.query)),
        body=_body_of(request),
        headers=dict(request.counted_headers or {}),
    )


def _body_of(request: Request) -> bytes | None:
    value = request.parts.value
    if request.kind == "json":
        return encode(value)
    if request.kind == "form":
        return urlencode(value, doseq=True).encode()
    return None if value is None else str(value).encode()


def _as_response(response: Response) -> dict[str, Any]:
    message = http.client.responses.get(response.status or 0, "")
    return {
        "status": {"code": response.status, "message": message},
        "headers": {name: value.split("\n") for name, value in response.headers.items()},
        "body": {"string": response.content},
    }
