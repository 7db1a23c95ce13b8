"""What some platforms can't do. A test that needs one of these things carries its marker."""

import ctypes
import os
import shutil
import sys

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")


def _needs(is_there, reason):
    return pytest.mark.skipif(not is_there, reason=reason)


needs_fork = _needs(hasattr(os, "fork"), "Windows can't fork")
needs_signals = _needs(not WINDOWS, "Windows can't send a POSIX signal to a process")
needs_sparse_files = _needs(not WINDOWS, "Windows would write all the zeros of a huge file")
needs_links = _needs(not WINDOWS, "Windows needs a privilege to make a symbolic link")
needs_sh = _needs(shutil.which("sh"), "no POSIX shell is installed")
needs_windows = _needs(WINDOWS, "only Windows behaves like this")
needs_git = _needs(shutil.which("git"), "git is not installed")
needs_busy_pool = _needs(not WINE, "under Wine, a ProcessPoolExecutor with many jobs hangs")
needs_trio = _needs(not WINE, "Wine lacks the socket calls that trio starts with")


def marking_trio(names):
    """Return the names as parameters, of which those that mention trio carry `needs_trio`."""
    return [pytest.param(name, marks=[needs_trio] if "trio" in name else []) for name in names]
