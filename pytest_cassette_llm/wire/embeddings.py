"""Take batches of embeddings apart text by text, and put the texts together in another order.

In every protocol, a request has one list of texts, and its reply has one or more columns: lists
with an item for each text. Items are kept as JSON text, so no number is spelled another way.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pytest_cassette_llm.wire.json_values import NOT_JSON, decode, encode
from pytest_cassette_llm.wire.parts import Body, Part

_TEXT_FIELDS = ("input", "texts", "inputs", "requests", "instances")
# With these settings, a text's vector doesn't depend on the other texts. With Jina's
# `late_chunking` it does, so a request with any other field is only ever matched whole.
_SETTINGS = frozenset(
    {"model", "user", "metadata", "priority", "keep_alive", "options", "parameters"}
    | {"dimensions", "output_dimension", "normalized", "task", "input_type"}
    | {"encoding_format", "embedding_type", "embedding_types", "output_dtype"}
    | {"truncate", "truncation", "max_tokens"}
)
_VECTOR_COLUMNS = ("data", "embeddings", "predictions")
_ECHO_COLUMN = "texts"  # Cohere sends the texts back.
_COUNTS = ("usage", "usageMetadata", "meta", "metadata", "prompt_eval_count")

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw] | None).decode


class Batch(NamedTuple):
    """The body of a request for embeddings."""

    body: Body
    field: str
    texts: tuple[Part, ...]

    def of(self, texts: Sequence[Part]) -> Body:
        """Return the body of the same request for other texts."""
        return Body({**self.body.fields, self.field: tuple(texts)})


def read_batch(body: Body) -> Batch | None:
    """Return a request's texts, or `None` unless each is known to be embedded on its own."""
    fields = [name for name in body.fields if name not in _SETTINGS]
    if len(fields) != 1 or fields[0] not in _TEXT_FIELDS:
        return None
    texts = body.one_or_many(fields[0])
    if texts and isinstance(texts[0].value, int):  # One text, as token ids.
        texts = (Part.of([token.value for token in texts]),)
    return Batch(body, fields[0], texts) if texts else None


class Vectors:
    """The reply to a batch. A column is named by a field, and by Cohere's type of number in it."""

    def __init__(self, content: bytes) -> None:
        self.fields = _decode_fields(content)
        self.columns: dict[tuple[str, ...], list[Raw]] = {}
        for name in self.fields.keys() & set(_VECTOR_COLUMNS):
            if _is_object(self.fields[name]):
                for kind, column in _decode_fields(self.fields[name]).items():
                    self.columns[name, kind] = _decode_items(column) or []
            else:
                self.columns[name,] = _decode_items(self.fields[name]) or []


def read_vectors(content: bytes, count: int) -> Vectors | None:
    """Return a reply's vectors, or `None` unless it has one for each of `count` texts."""
    try:
        vectors = Vectors(content)
        columns = vectors.columns
        if ("data",) in columns:  # OpenAI's items say which text they are for.
            by_index = {decode(_decode_fields(item)["index"]): item for item in columns["data",]}
            columns["data",] = [by_index[index] for index in range(len(by_index))]
    except (*NOT_JSON, KeyError, TypeError):
        return None
    # Vertex serves models that aren't for embeddings under the same path.
    if any(b'"embeddings"' not in bytes(item) for item in columns.get(("predictions",), ())):
        return None
    vectors.columns = {path: column for path, column in columns.items() if len(column) == count}
    return vectors if vectors.columns else None


def write_vectors(rows: Sequence[tuple[Vectors, int]], batch: Batch) -> bytes:
    """Return the reply to `batch`, with the vector at each of these places in other replies.

    No provider says what one text of a batch costs. So the reply has the counts of all the replies
    that it draws on, whole, which can't be less than what its texts were billed.
    """
    sources = list(dict.fromkeys(source for source, _ in rows))
    reply: dict[str, Any] = dict(sources[0].fields)
    for name in reply.keys() & set(_COUNTS):
        counts = [decode(source.fields.get(name, b"null")) for source in sources]
        reply[name] = _summed(counts)
    for path in sources[0].columns:
        if _is_object(reply.get(path[0])):
            reply[path[0]] = {}
        column = [source.columns[path][place] for source, place in rows]
        if path == ("data",):
            reply["data"] = [_decode_fields(item) | {"index": n} for n, item in enumerate(column)]
        elif len(path) == 1:
            reply[path[0]] = column
        else:
            reply[path[0]][path[1]] = column
    if _ECHO_COLUMN in reply:
        reply[_ECHO_COLUMN] = (
            [text.value for text in batch.texts] if batch.field == _ECHO_COLUMN else []
        )
    return encode(reply)


def _is_object(value: object) -> bool:
    return isinstance(value, Raw) and memoryview(value)[0] == ord("{")


def _summed(values: list[Any]) -> Any:
    """Return the first value with each number added up, or `None` where any value lacks it."""
    first = values[0]
    if any(value is None for value in values):
        return None
    if all(isinstance(value, dict) for value in values):
        return {name: _summed([value.get(name) for value in values]) for name in first}
    return sum(values) if all(type(value) in (int, float) for value in values) else first
