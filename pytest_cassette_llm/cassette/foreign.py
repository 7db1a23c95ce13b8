"""Other recorders' cassettes: vcrpy's in each of its layouts, and cassetter's."""

import contextlib
import datetime
import email.utils
import json
import tomllib
from typing import Any

import yaml

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.exchange import (
    FOREIGN_EDITION,
    Contents,
    Exchange,
    Request,
    Response,
    timestamp,
)
from pytest_cassette_llm.cassette.loader import checked_url
from pytest_cassette_llm.cassette.pieces import PieceDecoder
from pytest_cassette_llm.cassette.scrub import kept_headers
from pytest_cassette_llm.cassette.secrets import Secrets
from pytest_cassette_llm.wire.frames import framing_of, split
from pytest_cassette_llm.wire.values import Object, TooDeep, at

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str) -> Any:
    try:
        _check_expansion(text)
        return yaml.load(text, _SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise CassetteError(f"it is not plain YAML{place} ({error.problem})") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # The safe constructors let these out for a value that doesn't fit its tag.
        raise CassetteError(f"it is not plain YAML ({error})") from None


def parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise CassetteError(f"it is not valid TOML ({error})") from None


def _check_expansion(text: str) -> None:
    """Measure the document as its aliases would expand, before anything is built."""
    sizes: dict[str | None, int] = {}
    parents: list[tuple[str | None, int]] = []
    total, most = 0, min(_limits.CASSETTE_BYTES, _limits.ALIAS_GROWTH * len(text) + _limits.MB)
    for event in yaml.parse(text, _SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in parents):
                raise CassetteError("a YAML alias refers to itself")
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            parents.append((event.anchor, total))
            total += 1
            if len(parents) > _limits.NESTING:
                raise TooDeep("YAML")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = parents.pop()
            sizes[anchor] = total - before
        if total > most:
            raise CassetteError(
                f"its YAML aliases expand past the limit of {_limits.ALIAS_GROWTH} times its size"
            )


def load(document: Any) -> Contents:
    interactions = at(document, "interactions")
    if not isinstance(interactions, list):
        raise CassetteError("it has no list of calls or interactions")
    reader, exchanges = InteractionReader(), []
    for number, interaction in enumerate(interactions, 1):
        try:
            exchanges.append(reader.exchange(interaction))
        except (CassetteError, ValueError, TypeError) as error:
            raise CassetteError(f"interaction {number}: {error}") from None
    return Contents(exchanges, FOREIGN_EDITION, foreign=True, headers=reader.headers)


class InteractionReader:
    """Takes the interactions of one cassette."""

    def __init__(self) -> None:
        self._decoder = PieceDecoder()
        self.headers: list[tuple[str, list[tuple[str, str]]]] = []

    def exchange(self, interaction: Any) -> Exchange:
        request, response = at(interaction, "request"), at(interaction, "response")
        if not (isinstance(request, dict) and isinstance(response, dict)):
            raise CassetteError("it lacks a request or a response")
        date = interaction.get("recorded_at") or _headers(response).get("date")
        return Exchange(self.request(request), self._response(response), _timestamp(date))

    def request(self, stored: Object) -> Request:
        method, url, headers = stored.get("method"), stored.get("uri"), _headers(stored)
        if not (isinstance(method, str) and isinstance(url, str)):
            raise CassetteError("the request lacks a method or a uri")
        self.headers.append((checked_url(url), list(headers.items())))
        body = read_body(_content(stored, headers), headers.get("content-type", ""), self._decoder)
        return Request(method.upper(), url, *body)

    def _response(self, stored: Object) -> Response:
        headers = _headers(stored)
        status = stored.get("status_code") or at(stored, "status", "code") or stored.get("status")
        if type(status) is not int or not 100 <= status <= 999:
            raise CassetteError("the response lacks a status code")
        self.headers.append(("", Secrets.granted_by(headers.items())))
        chunks = split(framing_of(headers.get("content-type", "")), _content(stored, headers))
        return Response(status, kept_headers(headers.items()), tuple(chunks))


def _headers(message: Object) -> dict[str, str]:
    headers = message.get("headers")
    return {
        str(name).lower(): ", ".join(map(_text, value if isinstance(value, list) else [value]))
        for name, value in (headers.items() if isinstance(headers, dict) else ())
    }


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _content(message: Object, headers: dict[str, str]) -> bytes:
    body: Any = message.get("parsed_body", message.get("body", message.get("content")))
    if "parsed_body" in message:
        return _json(body)
    if "body_type" in message:  # cassetter's TOML, where JSON is text already
        kind, body = message["body_type"], message.get("body_content")
        body = bytes.fromhex(body or "") if kind == "binary" else body
    elif isinstance(body, dict) and "string" in body:
        body = body["string"]
    elif at(body, "type") in ("json", "text", "binary", "none") and set(body) <= {
        "type",
        "content",
    }:
        kind, body = body["type"], body.get("content")
        body = _json(body) if kind == "json" else bytes.fromhex(body) if kind == "binary" else body
    if isinstance(body, str):
        body = body.encode()
    elif not isinstance(body, bytes):
        body = b"" if body is None else _json(body)
    return decompress(body, headers.get("content-encoding", ""))


def _json(value: Any) -> bytes:
    """YAML also has dates and bytes, which `str` turns back into what was written."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str).encode()


def _timestamp(value: Any) -> str | None:
    for parse in (datetime.datetime.fromisoformat, email.utils.parsedate_to_datetime):
        with contextlib.suppress(ValueError, OverflowError):
            return timestamp(parse(str(value)))
    return None
