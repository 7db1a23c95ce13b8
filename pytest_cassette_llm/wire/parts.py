"""A request body as immutable parts, so that an agent's turn pays only for what it adds.

A part is a top-level field of a JSON body, or one item of that field if it is a list: in practice
a message, a tool or a setting. Each turn of an agent sends all its earlier messages again. Equal
parts are one `Part` object, so whatever is worked out from a part can be cached with the part as
the key, and is found again on the next turn without looking inside it.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import msgspec

from pytest_cassette_llm.wire.json_values import Object, decode, decode_checked

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_T = TypeVar("_T")

# From this size on, a part is looked up by its digest, so that no second copy of it is kept.
_LARGE = 65_536

# Every part that is in use, by its JSON text. A part leaves when nothing else refers to it.
_in_use: "weakref.WeakValueDictionary[bytes | str, Part]" = weakref.WeakValueDictionary()

# The text and the parts of the list that each field had last, within these limits on memory.
_latest_lists: "dict[str, tuple[bytes, tuple[Part, ...]]]" = {}
_LONGEST_REMEMBERED = 1_000_000
_MOST_REMEMBERED = 16


class Part:
    """One JSON value that never changes. Parts with the same JSON text are the same object.

    `value` is shared by every request that holds the part. Code in this package must not change
    it, and must give users a copy.
    """

    __slots__ = ("__weakref__", "_key", "size", "value")

    def __init__(self, value: Any, key: bytes | str, size: int) -> None:
        self.value = value
        self.size = size
        self._key = key

    @property
    def digest(self) -> str:
        """Return the SHA-256 of the part's JSON text."""
        if isinstance(self._key, str):
            return self._key
        return hashlib.sha256(self._key).hexdigest()

    @staticmethod
    def of(value: Any) -> "Part":
        """Return the part for `value`. The caller may go on to change `value`."""
        if isinstance(value, Part):
            return value
        text = _encode(value)
        key = _key_of(text)
        return _in_use.get(key) or _in_use.setdefault(key, Part(decode(text), key, len(text)))

    @staticmethod
    def adopt(value: Any) -> "Part":
        """Return the part for `value` without copying it. The caller must never change `value`."""
        text = _encode(value)
        key = _key_of(text)
        return _in_use.get(key) or _in_use.setdefault(key, Part(value, key, len(text)))


def _value_of(part: object) -> Any:
    if not isinstance(part, Part):
        raise TypeError(f"a {type(part).__name__} is not JSON data")
    return part.value


_encode = msgspec.json.Encoder(enc_hook=_value_of).encode


def _key_of(text: bytes | msgspec.Raw) -> bytes | str:
    if len(text) < _LARGE:
        return bytes(text)
    return hashlib.sha256(text).hexdigest()


def _decode_part(text: msgspec.Raw) -> Part:
    """Return the part for a JSON text, which is decoded only if it has not been seen."""
    key = _key_of(text)
    part = _in_use.get(key)
    if part is not None:
        return part
    value = decode_checked(text)
    if len(text) >= _LARGE:
        return _in_use.setdefault(key, Part(value, key, len(text)))
    # A client may space or escape its JSON in another way than a cassette does. Encoding the value
    # again leads both texts to one part, which for large media is not worth the time.
    return _in_use.setdefault(key, Part.adopt(value))


def _decode_parts(text: bytes | msgspec.Raw) -> tuple[Part, ...]:
    """Return the parts for the items of a list."""
    texts = _decode_items(text)
    if max(map(len, texts), default=0) >= _LARGE:
        return tuple(map(_decode_part, texts))
    # This runs for every message of every turn. Nearly all are known and are their own keys, so
    # they are looked up at once.
    known = map(_in_use.get, map(bytes, texts))
    return tuple([part or _decode_part(item) for part, item in zip(known, texts, strict=True)])


def _decode_list(name: str, text: msgspec.Raw) -> tuple[Part, ...]:
    """Return the parts of the field `name`, and read only what it adds to the last such list."""
    if len(text) > _LONGEST_REMEMBERED:
        return _decode_parts(text)
    data = bytes(text)
    earlier, parts = _latest_lists.get(name, (b"[]", ()))
    continued = earlier.removesuffix(b"]") + b","
    if data.startswith(continued):
        parts += _decode_parts(b"[" + data.removeprefix(continued))
    elif data != earlier:
        parts = _decode_parts(data)
    if len(_latest_lists) >= _MOST_REMEMBERED:
        _latest_lists.clear()
    _latest_lists[name] = data, parts
    return parts


Field = Part | tuple[Part, ...]
"""A top-level field of a body: one part, or a part for each item of a list."""


class Body:
    """A request body made of parts.

    A JSON object has `fields`. Any other body, such as text or a list, is the one part `whole`.
    """

    def __init__(self, fields: Mapping[str, Field], whole: Part | None = None) -> None:
        self.fields = fields
        self.whole = whole

    @staticmethod
    def of(value: Any) -> "Body":
        """Return the body for plain data, in which some values may be parts already."""
        if isinstance(value, Body):
            return value
        if not isinstance(value, dict):
            return Body({}, Part.of(value))
        fields: dict[str, Field] = {}
        for name, field in value.items():
            if isinstance(field, list | tuple):
                fields[name] = tuple(map(Part.of, field))
            else:
                fields[name] = Part.of(field)
        return Body(fields)

    @staticmethod
    def decode(content: bytes) -> "Body":
        """Return the body for a JSON text. Raise one of `NOT_JSON` for any other text."""
        try:
            texts = _decode_fields(content)
        except msgspec.ValidationError:
            return Body({}, Part.adopt(decode_checked(content)))
        fields: dict[str, Field] = {}
        for name, text in texts.items():
            if memoryview(text)[0] == ord("["):
                fields[name] = _decode_list(name, text)
            else:
                fields[name] = _decode_part(text)
        return Body(fields)

    @cached_property
    def value(self) -> Any:
        """Return the body as plain data. It is shared like a part's, so it must not be changed."""
        if self.whole is not None:
            return self.whole.value
        return {name: self.get(name) for name in self.fields}

    def copy_value(self) -> Any:
        """Return the body as plain data that shares nothing with any request."""
        return decode(_encode(self.value))

    def same_as(self, other: "Body") -> bool:
        """Return whether both bodies are made of the very same parts."""
        return self.whole is other.whole and self.fields == other.fields

    def get(self, name: str) -> Any:
        """Return the shared value of one field, or `None` if the body has no such field."""
        field = self.fields.get(name)
        if isinstance(field, tuple):
            return [part.value for part in field]
        return None if field is None else field.value

    def items(self, name: str) -> tuple[Part, ...]:
        """Return the items of a field that is a list, and nothing for any other field."""
        field = self.fields.get(name)
        return field if isinstance(field, tuple) else ()

    def one_or_many(self, name: str) -> tuple[Part, ...]:
        """Return the items of a field that is a list, or else the field as the only item."""
        field = self.fields.get(name, ())
        return field if isinstance(field, tuple) else (field,)


class _Results(dict[Part, Any]):
    """The results of one function, each of which is worked out when it is first asked for."""

    def __init__(self, work: Callable[[Part], Any]) -> None:
        self._work = work

    def __missing__(self, part: Part) -> Any:
        result = self._work(part)
        self[part] = result
        return result


class PartCache:
    """Applies `work(field name, part)` to the parts of bodies, once for each distinct part."""

    def __init__(self, work: Callable[[str, Part], Any]) -> None:
        self._work = work
        self._by_field: dict[str, _Results] = {}

    def results(self, body: Body) -> Any:
        """Return the result for each part, laid out as the parts are in `body`."""
        if body.whole is not None:
            return self._for_field("")[body.whole]
        results: Object = {}
        for name, field in body.fields.items():
            known = self._for_field(name)
            if isinstance(field, tuple):
                results[name] = tuple(map(known.__getitem__, field))
            else:
                results[name] = known[field]
        return results

    def rewrite(self, body: Body) -> Body:
        """Return `body` with each part replaced by its result, which must be a part too."""
        if body.whole is not None:
            return Body({}, self.results(body))
        return Body(self.results(body))

    def _for_field(self, name: str) -> _Results:
        if name not in self._by_field:
            self._by_field[name] = _Results(partial(self._work, name))
        return self._by_field[name]


class Readings(Generic[_T]):
    """Turns the parts that are JSON objects into typed values, so that equal ones are one object.

    A value is remembered for as long as something else refers to it.
    """

    def __init__(self, read: Callable[[Mapping[str, Any], Part], _T]) -> None:
        self._read = read
        self._known: weakref.WeakValueDictionary[Part, _T] = weakref.WeakValueDictionary()

    def of_parts(self, parts: Iterable[Part]) -> tuple[_T, ...]:
        """Return a value for each part that is a JSON object, and pass over the rest."""
        known = self._known.get
        return tuple([known(part) or self._add(part) for part in parts if type(part.value) is dict])

    def of_mapping(self, source: Mapping[str, Any]) -> _T:
        """Return the value for a mapping that the caller made, and may go on to change."""
        try:
            part = Part.of(dict(source))
        except (TypeError, ValueError, OverflowError):
            part = Part.of(ascii(source))
        if part.value != source:
            # It holds what JSON can't, such as bytes or an SDK's object. It is read as it is and
            # not remembered, since its JSON text may stand for something else too.
            return self._read(source, part)
        return self._known.get(part) or self._add(part)

    def _add(self, part: Part) -> _T:
        return self._known.setdefault(part, self._read(part.value, part))
