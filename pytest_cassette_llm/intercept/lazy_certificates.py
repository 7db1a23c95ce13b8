"""In a replay, a TLS context loads a default CA bundle only when it is first used.

An SDK's client loads the bundle as it is built, which is half of what a typical suite's replay
takes, and then never connects. Verification stays as it was:

- A file is put off only if the very same bytes have loaded before. So one that is missing or
  damaged raises at once.
- The bytes are kept, so a file that is changed or deleted in the meantime makes no difference.
- The context itself notices its first use, also after the cassette is off. Any way round that
  would find no CA and trust nobody.
"""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
import threading
from collections.abc import Callable
from io import FileIO  # pyfakefs doesn't fake it, so it sees the files that OpenSSL sees.
from types import ModuleType

from pytest_cassette_llm._real import real_files, real_module
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.remote import joining

# `wrap_socket` and `wrap_bio` end in the first two.
_USES = (
    "_wrap_socket",
    "_wrap_bio",
    "cert_store_stats",
    "get_ca_certs",
    "load_verify_locations",
    "set_default_verify_paths",
)
# OpenSSL's own functions, beneath any patch of the class.
_NATIVE = vars(ssl.SSLContext.__mro__[-2])

_bundles: dict[str, bytes] = {}
"""What each file held when it last loaded without an error."""


def install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.SSLContext, "load_verify_locations", _load_verify_locations)
    patches.wrap(module.SSLContext, "set_default_verify_paths", _set_default_verify_paths)


def _load_verify_locations(
    load: Callable[..., None], context: ssl.SSLContext, /, *args: object, **kwargs: object
) -> None:
    path, folder = _file_and_folder(args, kwargs)
    if not (isinstance(path, str) and _can_wait(context) and _is_a_default_bundle(path)):
        return load(context, *args, **kwargs)
    path = os.path.abspath(path)
    content = _read(path)
    if content is not None and content == _bundles.get(path):
        if folder is not None:
            load(context, None, folder)  # OpenSSL only notes a folder, and looks there last.
        return _put_off(context, functools.partial(_load_bundle, context, path, _bundles[path]))
    load(context, *args, **kwargs)
    if content is not None:
        _bundles[path] = content


def _file_and_folder(args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[object, object]:
    """Return `cafile` and `capath`, or neither if a call has any other argument."""
    given = dict(zip(("cafile", "capath", "cadata"), args, strict=False), **kwargs)
    is_well_formed = len(given) == len(args) + len(kwargs)
    path, folder, data = (given.pop(name, None) for name in ("cafile", "capath", "cadata"))
    return (path, folder) if is_well_formed and data is None and not given else (None, None)


def _set_default_verify_paths(
    load: Callable[[ssl.SSLContext], None], context: ssl.SSLContext
) -> None:
    # OpenSSL would read the variables for native code, which name the proxy's copy of the bundle.
    paths = ssl.get_default_verify_paths()
    path = os.environ.get(paths.openssl_cafile_env, paths.openssl_cafile)
    folders = os.environ.get(paths.openssl_capath_env, paths.openssl_capath)
    content = _read(path) if _can_wait(context) else None
    if content is None and not joining.is_exported(paths.openssl_cafile_env):
        return load(context)
    if folders:
        _NATIVE["load_verify_locations"](context, None, folders)

    def load_the_file() -> None:
        with contextlib.suppress(OSError):  # OpenSSL passes over a missing or damaged default.
            if content is None:
                _NATIVE["load_verify_locations"](context, path)
            else:
                _load_bundle(context, path, content)

    return load_the_file() if content is None else _put_off(context, load_the_file)


def _can_wait(context: ssl.SSLContext) -> bool:
    # A subclass may verify with another context, and a server may switch to this one unseen.
    if type(context).__module__ != "ssl" or context.protocol != ssl.PROTOCOL_TLS_CLIENT:
        return False
    handler = active.current()
    return handler is not None and handler.is_offline and vars(context).keys().isdisjoint(_USES)


def _is_a_default_bundle(path: str) -> bool:
    certifi = real_module("certifi")
    if certifi and path == certifi.where():
        return True
    paths = ssl.get_default_verify_paths()
    return path in (paths.cafile, paths.openssl_cafile)


def _read(path: str) -> bytes | None:
    try:
        with FileIO(path) as file:
            return file.readall() if file.seekable() else None  # A pipe can be read only once.
    except OSError:
        return None


def _load_bundle(context: ssl.SSLContext, path: str, content: bytes) -> None:
    if _read(path) == content:
        _NATIVE["load_verify_locations"](context, path)
        return
    import tempfile

    # `cadata` would not do, since it takes no revocation lists and no trust settings.
    with real_files(), tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "bundle.pem")
        with open(path, "wb") as file:
            file.write(content)
        _NATIVE["load_verify_locations"](context, path)


def _put_off(context: ssl.SSLContext, load: Callable[[], None]) -> None:
    """Give `context` methods of its own that call `load`, and then make way for the real ones."""
    lock, methods = threading.Lock(), vars(context)

    def use(name: str, /, *args: object, **kwargs: object) -> object:
        with lock:
            if ours:
                load()
                for key, method in ours.items():
                    if methods.get(key) is method:
                        del methods[key]
                ours.clear()
        return getattr(type(context), name)(context, *args, **kwargs)

    ours = {name: functools.partial(use, name) for name in _USES}
    methods.update(ours)
