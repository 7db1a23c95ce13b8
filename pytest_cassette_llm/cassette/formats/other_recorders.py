"""Read other recorders' cassettes: vcrpy's, cassetter's, LangChain's, Ruby VCR's and go-vcr's."""

import base64
import contextlib
import datetime
import email.utils
import json
import tomllib
from typing import Any

from pytest_cassette_llm._errors import CassetteError, UnreadFormat
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.model import (
    Contents,
    Exchange,
    Request,
    Response,
    timestamp,
)
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.wire.frames import framing_of, split
from pytest_cassette_llm.wire.json_values import Object, at

_CASSETTER_KINDS = ("json", "text", "binary", "none")
# The formats that we can name but not read, by the path of the list that holds their calls.
_UNREAD = {
    ("log", "entries"): "a HAR file, as browsers and Polly.js write",
    ("mappings",): "a WireMock file",
    ("fixtures",): "an aimock file",
    ("responses",): "a file of the `responses` library",
    ("Tracks",): "a govcr file",
}


def parse_toml(text: str) -> Any:
    """Return the value of a TOML text, which is one of the formats that cassetter writes."""
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise CassetteError(f"it is not valid TOML ({error})") from None


def load(document: Any) -> Contents:
    """Return the contents of another recorder's parsed file."""
    interactions = interactions_in(document)
    if interactions is None:
        raise _unread_format(document)
    reader, exchanges = InteractionReader(), []
    for number, interaction in enumerate(interactions, 1):
        try:
            exchanges.append(reader.exchange(interaction))
        except (CassetteError, ValueError, TypeError) as error:
            raise CassetteError(f"interaction {number}: {error}") from None
    # cassetter sorts its files by URL, and an estimate learns from the calls that came before.
    moments = [_moment(interaction.get("recorded_at")) for interaction in interactions]
    headers = reader.headers
    if all(moments):
        order = [index for _, index in sorted(zip(moments, range(len(moments)), strict=True))]
        exchanges = [exchanges[index] for index in order]
        # The two sets of headers of a call move with it, since their place says whose they are.
        headers = []
        for index in order:
            headers += reader.headers[2 * index : 2 * index + 2]
    return Contents(exchanges, foreign=True, headers=headers)


def interactions_in(document: Any) -> list[Any] | None:
    """Return each stored request with its response, or `None` if the layout is not known."""
    # Ruby's VCR and Betamax have the second name.
    interactions = at(document, "interactions")
    if interactions is None:
        interactions = at(document, "http_interactions")
    if interactions is not None:
        if not isinstance(interactions, list):
            raise CassetteError("its interactions are not a list")
        return interactions
    # LangChain keeps two lists side by side.
    requests, responses = at(document, "requests"), at(document, "responses")
    if not (isinstance(requests, list) and isinstance(responses, list)):
        return None
    if len(requests) != len(responses):
        raise CassetteError(f"it has {len(requests)} requests but {len(responses)} responses")
    pairs = zip(requests, responses, strict=True)
    return [{"request": request, "response": response} for request, response in pairs]


def _unread_format(document: Any) -> UnreadFormat:
    names = [name for path, name in _UNREAD.items() if isinstance(at(document, *path), list)]
    if isinstance(document, list) and document and at(document[0], "scope"):
        names.append("a nock file")
    if at(document, "request", "method") and at(document, "response", "status"):
        names.append("a WireMock stub")
    what = "it has no list of calls or interactions, so it may be no cassette"
    if names:
        what = f"it is {names[0]}"
    return UnreadFormat(
        f"{what}. The formats that can be read are our own and vcrpy's, cassetter's, LangChain's, "
        "Ruby VCR's and go-vcr's. Give one of those, or record the calls with --llm-record",
        is_known=bool(names),
    )


class InteractionReader:
    """Turns the interactions of one cassette into exchanges.

    It collects their headers on the way, since those show which values are credentials.
    """

    def __init__(self) -> None:
        self.headers: list[tuple[str, list[tuple[str, str]]]] = []

    def exchange(self, interaction: Any) -> Exchange:
        """Return the exchange for one stored request with its response."""
        request, response = at(interaction, "request"), at(interaction, "response")
        if not (isinstance(request, dict) and isinstance(response, dict)):
            raise CassetteError("it lacks a request or a response")
        moment = _moment(interaction.get("recorded_at") or _headers(response).get("date"))
        recorded_at = timestamp(moment) if moment else None
        return Exchange(self.request(request), self._response(response), recorded_at)

    def request(self, stored: Object) -> Request:
        method, headers = stored.get("method"), _headers(stored)
        url = stored.get("uri") or stored.get("url")
        if not (isinstance(method, str) and isinstance(url, str)):
            raise CassetteError("the request lacks a method or a uri")
        self.headers.append((checked_url(url), list(headers.items())))
        body = read_body(_content(stored, headers), headers.get("content-type", ""))
        return Request(method.upper(), url, *body)

    def _response(self, stored: Object) -> Response:
        headers = _headers(stored)
        status = stored.get("status_code") or stored.get("code") or at(stored, "status", "code")
        status = status or stored.get("status")
        if type(status) is not int or not 100 <= status <= 999:
            raise CassetteError("the response lacks a status code")
        self.headers.append(("", Secrets.granted_by(headers.items())))
        chunks = split(framing_of(headers.get("content-type", "")), _content(stored, headers))
        # The body is decoded here, and the other recorder may have changed its spacing.
        headers.pop("content-encoding", None)
        headers.pop("content-length", None)
        return Response(status, kept_headers(headers.items()), tuple(chunks))


def _headers(message: Object) -> dict[str, str]:
    stored = message.get("headers")
    if not isinstance(stored, dict):
        return {}
    headers = {}
    for name, value in stored.items():
        values = value if isinstance(value, list) else [value]
        headers[str(name).lower()] = ", ".join(map(_text, values))
    return headers


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _content(message: Object, headers: dict[str, str]) -> bytes:
    """Return the decompressed body of a request or a response, wherever its layout keeps it."""
    if "parsed_body" in message:
        return _json(message["parsed_body"])
    kind = None
    body: Any = message.get("body", message.get("content"))
    if "body_type" in message:  # cassetter's TOML, where JSON is text already
        kind, body = message["body_type"], message.get("body_content")
    elif at(body, "base64_string"):
        body = base64.b64decode(body["base64_string"])
    elif isinstance(body, dict) and "string" in body:
        body = body["string"]
    elif at(body, "type") in _CASSETTER_KINDS and set(body) <= {"type", "content"}:
        kind, body = body["type"], body.get("content")
        body = _json(body) if kind == "json" else body
    if isinstance(body, str):
        body = bytes.fromhex(body) if kind == "binary" else body.encode()
    elif not isinstance(body, bytes):
        body = b"" if body is None else _json(body)
    # LangChain redacts the value of every header. Bytes that are not gzip are left as they are.
    return decompress(body, headers.get("content-encoding", "").replace("**REDACTED**", "gzip"))


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_text).encode()


def _moment(value: Any) -> datetime.datetime | None:
    """Return an ISO or HTTP date in UTC, or `None` if `value` is neither."""
    for parse in (datetime.datetime.fromisoformat, email.utils.parsedate_to_datetime):
        with contextlib.suppress(ValueError, OverflowError):
            moment = parse(str(value))
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(datetime.UTC)
    return None
