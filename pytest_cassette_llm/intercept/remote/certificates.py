"""The certificate authority of one run, and the files through which clients trust it.

Its key stays in memory, and no system store hears of it. A client trusts it through a variable that
names a file, in which our certificate follows whatever that client trusted before.
"""

import atexit
import contextlib
import functools
import os
import shutil
import ssl
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from io import FileIO  # A test may have put a mock in place of `open`.
from pathlib import Path

import certifi

from pytest_cassette_llm._real import files_are_faked, real_files

_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Alpine, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS, BSD
)
_ADDS_TO_THE_DEFAULT = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
_REPLACES_THE_SYSTEMS = ("SSL_CERT_FILE", "CURL_CA_BUNDLE")
_REPLACES_CERTIFIS = ("REQUESTS_CA_BUNDLE", "HTTPLIB2_CA_CERTS")
# Unset, these leave the choice to a variable above or to the tool's own settings.
_ONLY_IF_SET = ("AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "PIP_CERT")
FILE_VARIABLES = (*_ADDS_TO_THE_DEFAULT, *_REPLACES_THE_SYSTEMS, *_REPLACES_CERTIFIS, *_ONLY_IF_SET)
TRUST_VARIABLES = (*FILE_VARIABLES, "SSL_CERT_DIR")


# truststore or gevent may have put a subclass in its place.
_PlainContext: type[ssl.SSLContext] = next(
    base for base in ssl.SSLContext.__mro__ if base.__module__ == "ssl"
)


class Authority:
    """Signs a certificate for any host."""

    def __init__(self) -> None:
        with _one_cryptography():
            import trustme  # It is slow to import, and a run with `llm_proxy = false` has no need.

            self._ca = trustme.CA(organization_name="pytest-cassette-llm", path_length=0)
        self._certificate = self._ca.cert_pem.bytes()
        self._bundles: dict[str, str] = {}
        self._process = os.getpid()
        with real_files():
            self._folder = tempfile.mkdtemp(prefix="llm-cassette-")
        atexit.register(self._remove_files)
        self.server_context = functools.lru_cache(maxsize=256)(self._server_context)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that add this authority to what an environment trusts."""
        with real_files():
            system = environment.get("SSL_CERT_FILE") or _system_file()
            defaults = {
                **dict.fromkeys(_ADDS_TO_THE_DEFAULT, ""),
                **dict.fromkeys(_REPLACES_THE_SYSTEMS, system),
                **dict.fromkeys(_REPLACES_CERTIFIS, certifi.where()),
            }
            if environment.get("CURL_CA_BUNDLE"):  # requests falls back on it.
                defaults["REQUESTS_CA_BUNDLE"] = environment["CURL_CA_BUNDLE"]
            chosen = {name: environment[name] for name in FILE_VARIABLES if environment.get(name)}
            return {name: self.bundle(path) for name, path in (defaults | chosen).items()}

    def bundle(self, trusted: str = "") -> str:
        """Return a file with the certificates of the file or folder `trusted`, and then ours."""
        if trusted not in self._bundles:
            path = os.path.join(self._folder, f"{len(self._bundles)}.pem")
            self._copy(trusted, path)
            self._bundles[trusted] = path
        return self._bundles[trusted]

    def renew_bundles(self) -> None:
        """Make the bundles true again, since a test may write a file after it has named it."""
        # Under pyfakefs no test can change them, and a pause would disturb its threads.
        if files_are_faked():
            return
        with real_files(), contextlib.suppress(OSError):
            for trusted, path in self._bundles.copy().items():
                self._copy(trusted, path)

    def _copy(self, trusted: str, path: str) -> None:
        content = b"\n".join([*_read(trusted), self._certificate])
        if [content] != list(_read(path)):
            descriptor, draft = tempfile.mkstemp(dir=self._folder)
            with FileIO(descriptor, "w") as file:
                file.write(content)
            os.replace(draft, path)  # A running child may be reading it.

    def _server_context(self, host: str) -> ssl.SSLContext:
        """Raises `ValueError` for a name that no certificate can hold."""
        context = _PlainContext(ssl.PROTOCOL_TLS_SERVER)
        with _one_cryptography():
            chain = self._ca.issue_cert(host).private_key_and_cert_chain_pem
        # `ssl` reads a key only from a file. This one is good for one host, and is gone at once.
        with real_files(), chain.tempfile() as path:
            context.load_cert_chain(path)
        # HTTP/2 is chosen only if a client offers nothing else, which is how we learn of that.
        context.set_alpn_protocols(["http/1.1", "http/1.0", "h2"])
        context.num_tickets = 0
        return context

    def _remove_files(self) -> None:
        if os.getpid() == self._process:  # A fork's exit must leave them to us.
            shutil.rmtree(self._folder, ignore_errors=True)


@contextlib.contextmanager
def _one_cryptography() -> Iterator[None]:
    """Keep cryptography from being imported twice, since its native part holds the first classes.

    pytester forgets the modules that a run has imported, and ours too, so they are kept on `sys`.
    """
    kept = vars(sys).setdefault("_llm_cassette_cryptography", {})
    sys.modules.update(kept)
    yield
    modules = sys.modules.copy()
    kept.update({name: modules[name] for name in modules if name.split(".")[0] == "cryptography"})


def client_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Return a context that trusts what the clients in an environment trust, and no more."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with real_files():
        paths = {environment.get(name, "") for name in FILE_VARIABLES}
        paths.update(environment.get("SSL_CERT_DIR", "").split(os.pathsep))
        if not environment.get("SSL_CERT_FILE"):
            paths.update([_system_file(), certifi.where()])
            context.load_default_certs()
        for path in filter(None, paths):
            with contextlib.suppress(OSError):  # A missing or damaged file trusts nobody.
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    return context


@functools.cache
def _system_file() -> str:
    candidates = (*_SYSTEM_FILES, ssl.get_default_verify_paths().openssl_cafile)
    return next(filter(os.path.isfile, candidates), certifi.where())


def _read(trusted: str) -> Iterable[bytes]:
    if not trusted:
        return
    for path in Path(trusted).glob("*.[0-9]") if os.path.isdir(trusted) else [Path(trusted)]:
        with contextlib.suppress(OSError), FileIO(path) as file:
            yield file.readall()
