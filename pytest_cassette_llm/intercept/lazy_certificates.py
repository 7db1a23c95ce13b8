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

import _ssl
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
from pytest_cassette_llm.intercept.remote import joining, launching, server

# `wrap_socket` and `wrap_bio` end in the first two.
_USES = (
    "_wrap_socket",
    "_wrap_bio",
    "cert_store_stats",
    "get_ca_certs",
    "load_verify_locations",
    "set_default_verify_paths",
)
# aiofastnet takes OpenSSL's structure out of a context, unless this tells it to call `wrap_bio`.
_NO_SHORT_CUT = "_aiofastnet_force_fallback_ssl"
# `ssl.get_default_verify_paths` looks at the disk, which a test may forbid on an event loop.
_FILE_VARIABLE, _FILE, _FOLDERS_VARIABLE, _FOLDERS = _ssl.get_default_verify_paths()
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
    path = launching.own_variable(_FILE_VARIABLE, _FILE)
    folders = launching.own_variable(_FOLDERS_VARIABLE, _FOLDERS)
    content = _read(path) if _can_wait(context) else None
    if content is None and not joining.is_exported(_FILE_VARIABLE):
        return load(context)
    if _read(folders) is not None:  # What a file means in a folder's place varies with OpenSSL.
        server.renew_bundles()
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
    handler, is_stock = active.current(), vars(context).keys().isdisjoint([*_USES, _NO_SHORT_CUT])
    return handler is not None and handler.is_offline and is_stock


def _is_a_default_bundle(path: str) -> bool:
    if path in (_FILE, launching.own_variable(_FILE_VARIABLE, _FILE)):
        return True
    certifi = real_module("certifi.core")  # A test may be counting the calls of `certifi.where`.
    return certifi is not None and path == certifi.where()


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

    ours: dict[str, object] = {name: functools.partial(use, name) for name in _USES}
    ours[_NO_SHORT_CUT] = True
    methods.update(ours)
