"""The installed packages, read once.

Each pytest run reads the metadata of every package to find its plugins, which is half of the time
of a small run. Nothing is installed while the suite runs, so the runs in this process share it.
"""

import functools
import importlib.metadata
import sys

_search = importlib.metadata.distributions


class _ReadOnce:
    def __init__(self, distribution):
        self._distribution = distribution

    def __getattr__(self, name):
        value = getattr(self._distribution, name)
        setattr(self, name, value)
        return value


@functools.cache
def distributions(**filters):
    """Stand in for `importlib.metadata.distributions`."""
    return [_ReadOnce(each) for each in _search(**filters)]


def packages():
    """Return the names that can be imported without a test's own project."""
    libraries = importlib.metadata.packages_distributions()
    return {*sys.stdlib_module_names, *libraries, "pytest_cassette_llm"}
