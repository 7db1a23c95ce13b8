"""A read-only view of a cassette under vcrpy's names, for tests that read the `vcr` fixture.

Such a test goes on working after its marker has been swapped, and vcrpy need not be installed.
"""

import enum
import http.client
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.urls import port_of
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.wire.json_values import encode, parse

_Value = TypeVar("_Value")


class RecordMode(enum.StrEnum):
    """Equal to its text, and to the member of that name in vcrpy's or cassetter's `RecordMode`."""

    NONE = "none"
    NEW_EPISODES = "new_episodes"
    ALL = "all"

    def __eq__(self, other: object) -> bool:
        return other.name == self.name if isinstance(other, enum.Enum) else other == self.value

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Headers(dict[str, _Value]):
    """Headers with lower-case names, which can be looked up in any case."""

    def __getitem__(self, name: str) -> _Value:
        return super().__getitem__(name.lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())


@dataclass(frozen=True, repr=False)
class VcrRequest:
    """A request with the attributes that vcrpy gives one."""

    method: str
    uri: str
    url: str
    scheme: str
    protocol: str
    host: str | None
    port: int
    path: str
    query: list[tuple[str, str]]
    body: bytes | None
    headers: _Headers[str]  # only those that count in the fingerprint, since no others are stored

    def __repr__(self) -> str:
        return f"<Request ({self.method}) {self.uri}>"


class _Body(NamedTuple):
    body_type: str
    content: Any


class _SentRequest(NamedTuple):
    method: str
    uri: str
    headers: _Headers[list[str]]
    body: _Body


class _Answer(NamedTuple):
    status: int | None
    headers: _Headers[list[str]]
    body: _Body


class Interaction(NamedTuple):
    """A call with the attributes that cassetter gives one."""

    request: _SentRequest
    response: _Answer
    recorded_at: str | None


class VcrView:
    """The value of the `vcr` fixture in a test that has one of our cassettes.

    Example:
        @pytest.fixture(autouse=True)
        def nothing_left_over(vcr):
            yield
            if vcr is not None and vcr.record_mode == "none":
                assert vcr.all_played
    """

    __slots__ = ("_session",)

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def requests(self) -> list[VcrRequest]:
        """The requests of the test's recordings, and then those of any new calls.

        A recording that has been played has the request as this run sent it.
        """
        return [_as_request(exchange.request) for exchange in self._exchanges().values()]

    @property
    def responses(self) -> list[dict[str, Any]]:
        """The answers to `requests`, as the dicts that vcrpy stores."""
        return [_as_response(exchange.response) for exchange in self._exchanges().values()]

    @property
    def data(self) -> list[tuple[VcrRequest, dict[str, Any]]]:
        """Each of `requests` with its response."""
        return list(zip(self.requests, self.responses, strict=True))

    @property
    def interactions(self) -> list[Interaction]:
        """The same calls in cassetter's form."""
        return list(map(_as_interaction, self._exchanges().values()))

    @property
    def played_indices(self) -> list[bool]:
        """Whether each of `interactions` has been played."""
        counts = self.play_counts
        return [index in counts for index in range(len(self))]

    @property
    def grpc_played_indices(self) -> list[bool]:
        """Nothing, since gRPC is never recorded."""
        return []

    @property
    def ws_played_indices(self) -> list[bool]:
        """Nothing, since a WebSocket is one of `interactions`."""
        return []

    def responses_of(self, request: VcrRequest) -> list[dict[str, Any]]:
        """Return the responses to the requests with this one's method, URL and body."""
        return [response for stored, response in self.data if stored == request]

    @property
    def play_counts(self) -> Counter[int]:
        """How often each recording has been played, by its index in `requests`."""
        indexes = {recording: index for index, recording in enumerate(self._exchanges())}
        return Counter(indexes[call.recording] for call in self._session.calls() if call.recording)

    @property
    def play_count(self) -> int:
        """The number of calls that have been answered from the file."""
        return self.play_counts.total()

    @property
    def all_played(self) -> bool:
        """Whether each of the test's recordings has been played."""
        return {call.recording for call in self._session.calls()}.issuperset(self._recordings())

    @property
    def record_mode(self) -> RecordMode:
        """What vcrpy calls this run's mode: "none", "new_episodes" or "all"."""
        mode = self._session.settings.mode
        if not mode.sends:
            return RecordMode.NONE
        return RecordMode.NEW_EPISODES if mode.replays else RecordMode.ALL

    @property
    def write_protected(self) -> bool:
        """Whether this run sends nothing."""
        return not self._session.settings.mode.sends

    @property
    def rewound(self) -> bool:
        """Whether there were recordings to play."""
        return bool(self._recordings())

    @property
    def dirty(self) -> bool:
        """Whether a call has been sent live."""
        return any(call._live for call in self._session.measured())

    @property
    def allow_playback_repeats(self) -> bool:
        return self._session.settings.allow_repeats

    @property
    def path(self) -> str:
        """The cassette's file, which is not in vcrpy's format."""
        return str(self._session.path)

    _path = path  # Suites read this, since vcrpy long had no public name for it.

    def __len__(self) -> int:
        return len(self._exchanges())

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> NoReturn:
        members = ", ".join(member for member in vars(VcrView) if not member.startswith("_"))
        instead = "Use the llm_cassette fixture instead"
        if name == "rewind":
            instead = "To play a recording again, give the llm_cassette marker allow_repeats=True"
        raise AttributeError(
            f"`vcr` has no {name} in a test with llm_cassette. "
            f"It is a read-only view with {members}. {instead}."
        )

    def _recordings(self) -> list[Exchange]:
        session = self._session
        if not session.settings.mode.replays:
            return []
        owners = (None, session.settings.owner)
        stored = session.stored.exchanges
        return [call for call in stored if call.test in owners and not call.set_aside]

    def _exchanges(self) -> dict[Exchange, Exchange]:
        """Return each recording and new call, with the form in which it is shown."""
        shown = {recording: recording for recording in self._recordings()}
        for call in self._session.calls():
            if call.exchange:
                shown[call.recording or call.exchange] = call.exchange
        return shown


def _as_request(request: Request) -> VcrRequest:
    parts = urlsplit(request.url)
    return VcrRequest(
        method=request.method,
        uri=request.url,
        url=request.url,
        scheme=parts.scheme,
        protocol=parts.scheme,
        host=parts.hostname,
        port=port_of(parts),
        path=parts.path,
        query=sorted(parse_qsl(parts.query, keep_blank_values=True)),
        body=_body_of(request),
        headers=_Headers(request.counted_headers or {}),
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
        "headers": _as_lists(response.headers),
        "body": {"string": response.content},
    }


def _as_lists(headers: dict[str, str]) -> _Headers[list[str]]:
    return _Headers({name: value.split("\n") for name, value in headers.items()})


def _as_interaction(exchange: Exchange) -> Interaction:
    request, response = exchange.request, exchange.response
    headers = _as_lists(request.counted_headers or {})
    return Interaction(
        _SentRequest(request.method, request.url, headers, _as_body(_body_of(request))),
        _Answer(response.status, _as_lists(response.headers), _as_body(response.content)),
        exchange.recorded_at,
    )


def _as_body(content: bytes | None) -> _Body:
    if not content:
        return _Body("none", None)
    if isinstance(value := parse(content), dict | list):
        return _Body("json", value)
    try:
        return _Body("text", content.decode())
    except UnicodeError:
        return _Body("binary", content)
