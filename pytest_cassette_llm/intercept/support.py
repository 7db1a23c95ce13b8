"""This module checks that a library still has the private names that its adapter relies on."""

import operator
from collections.abc import Iterable
from types import ModuleType

from pytest_cassette_llm._errors import CassetteError


class UnsupportedLibrary(CassetteError):
    """An installed library can't be recorded. Every other test would fail in the same way."""


def require(library: ModuleType, names: Iterable[str], oldest: str) -> None:
    """Raise `UnsupportedLibrary` unless `library` has each of the dotted `names`."""
    for name in names:
        try:
            operator.attrgetter(name)(library)
        except AttributeError:
            title = library.__name__
            version = getattr(library, "__version__", "")
            raise UnsupportedLibrary(
                f"pytest-cassette-llm can't work with {title} {version}, which has no {name}. "
                f"It needs {title} {oldest} or later. If yours is later, upgrade "
                f"pytest-cassette-llm, or go back to the {title} that you had before."
            ) from None
