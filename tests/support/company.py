"""A company's proxy on loopback, which is itself every host behind it.

So a test can call made-up hosts with no name looked up, and whatever this sees has gone live.
"""

import contextlib
import socket
import ssl

import trustme

from pytest_cassette_llm.intercept.remote.certificates import FILE_VARIABLES
from tests.support.server import Server, _Handler

HOST = "api.provider.test"
_AUTHORITY = trustme.CA()


class Company(Server):
    """`tunnels` has the target and the credentials of each request for a tunnel."""

    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.tunnels = []
        self.certificate = folder / "company.pem"
        _AUTHORITY.cert_pem.write_to_path(self.certificate)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _AUTHORITY.issue_cert("*.provider.test", "localhost").configure_cert(self.tls)
        self._http.RequestHandlerClass = _ProxyHandler
        for name in "http_proxy", "https_proxy":
            monkeypatch.setenv(name, f"http://staff:door@127.0.0.1:{self.port}")
        for name in FILE_VARIABLES:
            monkeypatch.setenv(name, str(self.certificate))
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)


class _ProxyHandler(_Handler):
    def do_CONNECT(self):
        company = self.server.owner
        company.tunnels.append((self.path, self.headers["proxy-authorization"]))
        self.close_connection = True
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            first = self.connection.recv(1, socket.MSG_PEEK)
            if first == b"\x16":
                with company.tls.wrap_socket(self.connection, server_side=True) as inner:
                    _Handler(inner, self.client_address, self.server)
            elif first.isupper():
                _Handler(self.connection, self.client_address, self.server)
            else:  # It stands for a database, and answers when the client has finished.
                self.wfile.write(b"got " + self.rfile.read())
