"""Import a package that an extra provides. One that is too old counts as absent."""

import functools
import importlib
import re
from types import ModuleType

from pytest_cassette_llm._errors import CassetteError


class MissingExtra(CassetteError):
    """An optional package is absent or too old. The message says how to install it."""


def import_optional(name: str, oldest: str, extra: str) -> ModuleType:
    """Return the module, or raise `MissingExtra`.

    An app may depend on an older release itself, and only installing the extra raises its version.
    """
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise MissingExtra(f"Install pytest-cassette-llm[{extra}]") from None
    if _release(getattr(module, "__version__", "")) < _release(oldest):
        raise MissingExtra(
            f"The installed {name.replace('_', '-')} is older than {oldest}. "
            f"Install pytest-cassette-llm[{extra}]"
        )
    return module


@functools.cache
def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
