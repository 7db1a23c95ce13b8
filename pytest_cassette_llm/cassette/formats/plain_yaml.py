"""Read YAML as plain data, whichever recorder wrote it. No Python object is ever built from it."""

import re
from typing import Any

import yaml

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.wire.json_values import TooDeep

# vcrpy writes YAML 1.1 and cassetter 1.2, and each leaves text unquoted that the other takes for
# something else: `12:30`, `2024-01-01`, `=`, `1e3`. What both write for a value is read as one.
_UNQUOTED = {
    "null": ("~|null|Null|NULL|", ["~", "n", "N", ""]),
    "bool": ("true|True|TRUE|false|False|FALSE", "tTfF"),
    "int": ("-?(0|[1-9][0-9]*)", "-0123456789"),
    "float": (r"-?[0-9]+\.[0-9]+([eE][-+][0-9]+)?|-?\.inf|\.nan", "-0123456789."),
    "merge": ("<<", "<"),
}


def _text(loader: Any, node: Any) -> Any:
    return loader.construct_scalar(node)


def _items(loader: Any, node: Any) -> Any:
    return loader.construct_sequence(node, deep=True)


def _file_body(loader: Any, node: Any) -> Any:
    return loader.construct_mapping(node, deep=True)["state"][0]


def _iterator_body(loader: Any, node: Any) -> bytes:
    pieces = loader.construct_mapping(node, deep=True)["args"][0]
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def _header_name(loader: Any, node: Any) -> str:
    """Return the text of multidict's `istr`, in which aiohttp keeps the names of headers."""
    if isinstance(node, yaml.MappingNode):  # It has state, in older releases.
        return str(loader.construct_mapping(node, deep=True)["args"][0])
    return str(_items(loader, node)[0])


# vcrpy puts these Python tags on plain data, so the data is read. Any other is refused.
_TAGGED = {
    "merge": _text,  # where it is not a key
    "python/str": _text,
    "python/unicode": _text,
    "python/tuple": _items,
    "python/object/new:_io.BytesIO": _file_body,
    "python/object/apply:builtins.iter": _iterator_body,
    **{
        f"python/object/{maker}:multidict.{module}.istr": _header_name
        for maker in ("new", "apply")
        for module in ("_multidict", "_multidict_py", "_istr")
    },
}

_Loader: Any = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
_Loader.yaml_implicit_resolvers = {}
for _tag, (_pattern, _first) in _UNQUOTED.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), _first
    )
for _tag, _read in _TAGGED.items():
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _read)
# Ruby writes this with one exclamation mark.
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)


# The constructors let these out for a value that doesn't fit its tag.
_MISFITS = ValueError, TypeError, LookupError, AttributeError, OverflowError


def parse_yaml(text: str) -> Any:
    """Return the value of a YAML text. Raise `CassetteError` if it is not plain data."""
    try:
        _check_expansion(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise CassetteError(f"it is not plain YAML{place} ({error.problem})") from None
    except (yaml.YAMLError, *_MISFITS) as error:
        raise CassetteError(f"it is not plain YAML ({error})") from None


def _check_expansion(text: str) -> None:
    """Refuse a document whose aliases would expand past the limit, before anything is built."""
    sizes: dict[str | None, int] = {}
    parents: list[tuple[str | None, int]] = []
    total, most = 0, min(_limits.CASSETTE_BYTES, _limits.ALIAS_GROWTH * len(text) + _limits.MB)
    for event in yaml.parse(text, _Loader):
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
