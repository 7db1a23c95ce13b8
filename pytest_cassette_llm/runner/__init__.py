"""The pytest side: settings, markers, hooks and what crosses to an xdist controller.

Each part is a small pytest plugin of its own, which is registered when a run first needs it.
"""

from collections.abc import Callable
from typing import TypeVar

import pytest

T = TypeVar("T")

# The names under which pytest-recording (the first two) and pytest-vcr register.
VCRPY_PLUGINS = ("recording", "pytest_recording.plugin", "vcr")


def plugin_of(config: pytest.Config, name: str, new: Callable[[pytest.Config], T]) -> T:
    """Return the run's plugin of this name, and register a new one if there is none yet."""
    plugin: T | None = config.pluginmanager.get_plugin(name)
    if plugin is None:
        plugin = new(config)
        config.pluginmanager.register(plugin, name)
    return plugin


def has_a_vcr_plugin(config: pytest.Config) -> bool:
    """Return whether another recorder's plugin serves `@pytest.mark.vcr`."""
    return any(map(config.pluginmanager.hasplugin, (*VCRPY_PLUGINS, "cassetter")))
