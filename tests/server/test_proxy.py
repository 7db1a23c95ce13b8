"""Clients with no adapter, which call a made-up host from behind a company's proxy."""

import asyncio
import contextlib
import gzip
import http.client
import json
import multiprocessing
import os
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from unittest import mock
from urllib.parse import urlsplit

import httpx
import pytest
import trustme

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import for_leftover_threads
from pytest_cassette_llm.intercept.remote import server as remote_server
from pytest_cassette_llm.intercept.remote.proxy import Network, basic
from pytest_cassette_llm.recorder.barrier import Barrier, refusals
from tests.support import replies
from tests.support.company import HOST
from tests.support.platforms import needs_fork, needs_sh
from tests.support.project import KEY
from tests.support.stacks import chat

PATH = "/v1/chat/completions"
URL = f"https://{HOST}{PATH}"
STAFF = basic("staff:door")
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.fixture
def path(tmp_path, company):
    return tmp_path / "it.llm.json"


def text_of(content):
    return json.loads(content)["choices"][0]["message"]["content"]


def by_urllib(body, url=URL, **headers):
    request = urllib.request.Request(url, body, {"content-type": "application/json", **headers})
    # The default opener would keep the proxy of the first test that used it.
    with urllib.request.build_opener().open(request, timeout=20) as response:
        return response.read()


def by_http_client(body, host=HOST, **options):
    with contextlib.closing(http.client.HTTPSConnection(host, timeout=20, **options)) as client:
        client.request("POST", PATH, body, {"content-type": "application/json"})
        return client.getresponse().read()


def raw_request(body):
    head = f"POST {PATH} HTTP/1.0\r\nhost: {HOST}\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


def by_a_socket_that_is_wrapped_first(body):
    with ssl.create_default_context().wrap_socket(socket.socket(), server_hostname=HOST) as sock:
        sock.settimeout(20)
        sock.connect((HOST, 443))
        sock.sendall(raw_request(body))
        return sock.makefile("rb").read().partition(b"\r\n\r\n")[2]


async def _by_streams(body):
    reader, writer = await asyncio.open_connection(HOST, 443, ssl=True)
    writer.write(raw_request(body))
    answer = await reader.read()
    writer.close()
    return answer.partition(b"\r\n\r\n")[2]


def by_curl(body, *options, url=URL, **popen):
    command = ["curl", "-q", "-sS", "-H", "content-type: application/json", "-d", body.decode()]
    return subprocess.run([*command, *options, url], capture_output=True, **popen).stdout


_CHILD = """
import sys, urllib.request as r
request = r.Request(sys.argv[1], sys.argv[2].encode(), {"content-type": "application/json"})
sys.stdout.buffer.write(r.urlopen(request, timeout=60).read())
"""


def by_python(body, *flags, code=_CHILD, **popen):
    command = [sys.executable, *flags, "-c", code, URL, body.decode()]
    return subprocess.check_output(command, **popen)


def by_python_that_sets_its_proxy(body):
    code = f"import os; os.environ['https_proxy'] = {os.environ['https_proxy']!r}{_CHILD}"
    own = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return by_python(body, code=code, env=own)


CLIENTS = {
    "urllib": by_urllib,
    "urllib in the clear": lambda body: by_urllib(body, f"http://{HOST}{PATH}"),
    "http.client": by_http_client,
    "a wrapped socket": by_a_socket_that_is_wrapped_first,
    "asyncio": lambda body: asyncio.run(_by_streams(body)),
    "curl": by_curl,
    "curl with its own environment": lambda body: by_curl(body, env=dict(os.environ)),
    "a Python that can't join": lambda body: by_python(body, "-S"),
    "urllib in a Python that joins": by_python,
    "urllib in a Python that sets its proxy": by_python_that_sets_its_proxy,
}


def prompt(text="Hi", **more):
    return json.dumps(chat(text, **more)).encode()


@pytest.mark.parametrize(
    "client", [pytest.param(name, marks=[needs_curl] * ("curl" in name)) for name in CLIENTS]
)
def test_a_client_is_recorded_once_and_replays_with_nothing_sent(company, path, client):
    before = dict(os.environ)
    with use_cassette(path, "record"):
        assert text_of(CLIENTS[client](prompt())) == "Answer 1 to: Hi"
        assert os.environ == before
    [call] = Cassette.load(path).calls
    assert call.request.url.partition("://")[2] == HOST + PATH
    [seen] = company.seen
    assert STAFF in (seen.headers.get("proxy-authorization"), *dict(company.tunnels).values())
    company.tunnels.clear()
    with use_cassette(path) as cassette:
        assert text_of(CLIENTS[client](prompt())) == "Answer 1 to: Hi"
    assert (len(cassette.calls), len(company.seen), company.tunnels) == (1, 1, [])


def test_an_adapter_and_the_proxy_share_recordings_and_neither_stores_the_key(company, path):
    headers = {"authorization": f"Bearer {KEY}"}
    with use_cassette(path, "record"):
        streamed = by_urllib(prompt("one", stream=True), **headers)
        plain = httpx.post(URL, json=chat("two"), headers=headers).content
    with use_cassette(path):
        assert httpx.post(URL, json=chat("one", stream=True)).content == streamed
        assert by_urllib(prompt("two")) == plain
    assert [seen.headers["authorization"] for seen in company.seen] == [f"Bearer {KEY}"] * 2
    assert KEY not in path.read_text()


def test_a_miss_fails_the_block_though_it_is_swallowed_and_names_the_setting(company, path):
    with (
        pytest.raises(CassetteMiss, match=r"(?s)tools\.provider\.test.*llm_ignore_hosts"),
        use_cassette(path),
        pytest.raises(urllib.error.HTTPError) as error,
    ):
        by_urllib(None, "https://tools.provider.test/weather")
    error.value.close()
    assert (company.seen, company.tunnels) == ([], [])


def test_a_replay_looks_up_no_name(path, fake_resolver):
    with pytest.raises(CassetteMiss), use_cassette(path):
        by_http_client(prompt())
    assert fake_resolver == []


@needs_curl
def test_the_user_s_no_proxy_is_no_way_past_and_holds_upstream(
    company, path, monkeypatch, fake_resolver, server
):
    url = f"http://{HOST}:{server.port}{PATH}"
    with use_cassette(path, "record"):
        monkeypatch.setenv("no_proxy", ".provider.test")
        assert text_of(by_curl(prompt(), url=url)) == "Answer 1 to: Hi"
    assert (len(server.seen), company.seen, len(Cassette.load(path).calls)) == (1, [], 1)


@needs_curl
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux answers at all of 127.0.0.0/8")
def test_a_child_reaches_any_address_of_this_machine_directly(path):
    version = subprocess.check_output(["curl", "--version"], text=True).split()[1]
    if tuple(map(int, version.split(".")[:2])) < (7, 86):
        pytest.skip("this curl reads no range in no_proxy")
    with socket.create_server(("127.0.0.2", 0)) as own, use_cassette(path):
        own.settimeout(20)
        url = f"http://127.0.0.2:{own.getsockname()[1]}{PATH}"
        with subprocess.Popen(["curl", "-q", "-s", "-d", prompt(), url]), own.accept()[0] as curl:
            assert curl.recv(4) == b"POST"


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("example.test", "a.example.test", True),
        ("other.test, .Example.test", "example.test", True),
        ("*.example.test", "a.example.test", True),
        ("example.test", "anexample.test", False),
        ("example.test:443", "example.test", True),
        ("example.test:80", "example.test", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("*", "example.test", True),
        ("", "localhost", True),
    ],
)
def test_the_ways_to_write_no_proxy(no_proxy, host, is_direct):
    network = Network.of({"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy})
    expected = None if is_direct else "http://proxy.test:3128"
    assert network.proxy_for("https", host, 443) == expected


def test_a_server_that_the_user_does_not_trust_gets_nothing(company, path, monkeypatch):
    trustme.CA().issue_cert(HOST).configure_cert(company.tls)
    with (
        pytest.warns(UserWarning, match="could not be verified"),
        use_cassette(path, "live"),
        pytest.raises(OSError, match=r"closed|reset"),
    ):
        by_http_client(prompt())
    assert company.seen == []


def test_a_context_of_the_client_s_own_is_the_one_that_checks_the_server(company, path):
    private = trustme.CA()
    private.issue_cert(HOST).configure_cert(company.tls)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    private.configure_trust(context)
    with use_cassette(path, "record"):
        assert text_of(by_http_client(prompt(), context=context)) == "Answer 1 to: Hi"


def test_a_later_connection_that_checks_nothing_does_not_vouch_for_an_earlier_one(company, path):
    trustme.CA().issue_cert(HOST).configure_cert(company.tls)
    strict = http.client.HTTPSConnection(HOST)
    lax = http.client.HTTPSConnection(HOST, context=ssl._create_unverified_context())

    def ask():
        with contextlib.closing(strict), contextlib.closing(lax):
            strict.connect()
            lax.connect()
            strict.request("POST", PATH, prompt())
            strict.getresponse()

    with (
        pytest.warns(UserWarning, match="could not be verified"),
        use_cassette(path, "live"),
        pytest.raises(OSError, match=r"closed|reset"),
    ):
        ask()
    assert company.seen == []


@pytest.mark.parametrize("lax_begins_first", [False, True])
def test_handshakes_that_overlap_keep_their_own_contexts(company, path, lax_begins_first):
    trustme.CA().issue_cert(HOST).configure_cert(company.tls)
    contexts = {"strict": ssl.create_default_context(), "lax": ssl._create_unverified_context()}
    options = {"server_hostname": HOST, "do_handshake_on_connect": False}

    def begin(name):
        return contexts[name].wrap_socket(socket.create_connection((HOST, 443), 20), **options)

    def ask():
        sockets = {name: begin(name) for name in sorted(contexts, reverse=not lax_begins_first)}
        with sockets["strict"] as strict, sockets["lax"] as lax:
            with pytest.raises(OSError, match=r"closed|reset"):
                ask_in(strict)
            return text_of(ask_in(lax))

    with pytest.warns(UserWarning, match="could not be verified"), use_cassette(path, "live"):
        assert ask() == "Answer 1 to: Hi"


def test_a_mock_of_httpx_does_not_catch_what_the_proxy_sends_on(company, path):
    with (
        use_cassette(path, "record"),
        mock.patch.object(httpx.AsyncHTTPTransport, "handle_async_request") as mocked,
    ):
        assert text_of(by_urllib(prompt())) == "Answer 1 to: Hi"
    mocked.assert_not_called()


def test_the_proxy_s_own_work_leaves_no_log(company, path, caplog):
    caplog.set_level("DEBUG")
    with use_cassette(path, "record"):
        by_urllib(prompt())
    assert caplog.records == []
    httpx.post(URL, json=chat("Hi"))
    assert "httpcore.http11" in {record.name for record in caplog.records}


def address():
    return urlsplit(remote_server.the_proxy().variables(os.environ)["HTTPS_PROXY"])


@contextlib.contextmanager
def to_the_proxy(request, headers="", credentials=None):
    """Send a request by hand, and give the socket and the head of the reply."""
    url = address()
    credentials = credentials or f"{url.username}:{url.password}"
    with socket.create_connection((url.hostname, url.port), timeout=20) as sock:
        head = f"host: x\r\nproxy-authorization: {basic(credentials)}\r\n{headers}\r\n"
        sock.sendall(f"{request} HTTP/1.1\r\n{head}".encode())
        reply = b""
        while not reply.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
            reply += byte
        yield sock, reply


def in_tls(sock, trusted, protocols=("http/1.1",)):
    context = ssl.create_default_context(cafile=trusted)
    context.set_alpn_protocols(protocols)
    with active.sending(captured=True, leaves_the_machine=True):  # It must trust only `trusted`.
        return context.wrap_socket(sock, server_hostname=HOST)


def ask_in(sock):
    body = prompt()
    sock.sendall(raw_request(body).replace(b"HTTP/1.0", b"HTTP/1.1"))
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        return response.read()


@pytest.mark.parametrize("request_line", [f"CONNECT {HOST}:443", f"GET http://{HOST}/"])
def test_a_stranger_is_turned_away_and_fails_no_test(company, path, request_line):
    with use_cassette(path, "record"), to_the_proxy(request_line, credentials="0:no") as (_, reply):
        assert reply.startswith(b"HTTP/1.1 407")
    assert (company.seen, company.tunnels) == ([], [])


@pytest.mark.parametrize(
    "line",
    [
        "CONNECT no-port",
        "CONNECT a:b",
        "CONNECT .a:443",
        "CONNECT a:99999",
        "GET /",
        "GET ftp://a.test/",
        "GET http://[",
    ],
)
def test_a_malformed_target_is_refused_while_another_client_stalls(path, line):
    with use_cassette(path), to_the_proxy(f"CONNECT {HOST}:443") as (stalled, _):
        stalled.sendall(b"\x16\x03")
        with to_the_proxy(line) as (_, reply):
            assert reply.startswith(b"HTTP/1.1 400")


def test_an_oversized_head_is_refused(path):
    with use_cassette(path), to_the_proxy("GET /", f"x: {'a' * 70_000}\r\n") as (_, reply):
        assert reply.startswith(b"HTTP/1.1 431")


def test_the_authority_s_key_is_in_no_file_and_the_user_s_trust_is_kept(company, path):
    variables = remote_server.the_proxy().variables(os.environ)
    with open(variables["SSL_CERT_FILE"], "rb") as bundle:
        assert bundle.read().startswith(company.certificate.read_bytes())
    for entry in os.scandir(os.path.dirname(variables["SSL_CERT_FILE"])):
        with open(entry, "rb") as file:
            assert b"PRIVATE" not in file.read()


@pytest.mark.parametrize(
    ("target", "headers", "ignored"),
    [
        (f"{HOST}:443", "", [HOST]),
        (f"{HOST}:9443", "", []),
        (f"{HOST}:443", "user-agent: git/2\r\n", []),
    ],
    ids=["an ignored host", "another port", "git"],
)
def test_what_is_none_of_ours_meets_the_real_certificate(company, path, target, headers, ignored):
    with (
        use_cassette(path, ignore_hosts=ignored) as cassette,
        to_the_proxy(f"CONNECT {target}", headers) as (sock, _),
        in_tls(sock, company.certificate) as tls,
    ):
        assert text_of(ask_in(tls)) == "Answer 1 to: Hi"
    assert (company.tunnels, cassette.calls) == ([(target, STAFF)], [])


def test_a_tunnel_may_be_closed_in_one_direction(company, path):
    with use_cassette(path), to_the_proxy("CONNECT db.provider.test:5432") as (sock, _):
        sock.sendall(b"\0query")
        sock.shutdown(socket.SHUT_WR)
        assert sock.makefile("rb").read() == b"got \0query"


def test_a_package_manager_s_download_comes_as_it_was_sent(company, path):
    packed = gzip.compress(os.urandom(600_000))
    company.will(replies.Reply(packed, headers={"content-encoding": "gzip"}))
    with use_cassette(path) as cassette:
        got = by_urllib(b"x" * 600_000, f"https://{HOST}/a.whl", **{"user-agent": "pip/25.0 {}"})
    assert (got, len(company.seen[0].content), cassette.calls) == (packed, 600_000, [])


def test_a_tunnel_from_between_cassettes_is_blind_and_closes_for_the_next(company, path):
    with to_the_proxy(f"CONNECT {HOST}:443") as (sock, _), in_tls(sock, company.certificate) as tls:
        assert text_of(ask_in(tls)) == "Answer 1 to: Hi"
        with use_cassette(path), pytest.raises(OSError):  # noqa: PT011
            ask_in(tls)
    assert len(company.seen) == 1


def test_a_connection_that_outlives_its_cassette_is_passed_through(company, path):
    with contextlib.closing(http.client.HTTPSConnection(HOST, timeout=20)) as client:

        def ask():
            client.request("POST", PATH, prompt(), {"content-type": "application/json"})
            return text_of(client.getresponse().read())

        with use_cassette(path, "record"):
            ask()
        assert ask() == "Answer 2 to: Hi"
        with use_cassette(path):
            assert ask() == "Answer 1 to: Hi"


def test_a_model_call_in_the_clear_is_known_on_any_port(company, path):
    with use_cassette(path), to_the_proxy(f"GET http://{HOST}:2375/containers/json") as (_, reply):
        assert reply.startswith(b"HTTP/1.1 200")
    with (
        pytest.raises(CassetteMiss),
        use_cassette(path),
        pytest.raises(urllib.error.HTTPError) as error,
    ):
        by_urllib(prompt(), f"http://{HOST}:8000{PATH}")
    error.value.close()
    assert [seen.path for seen in company.seen] == ["/containers/json"]


def _with_our_authority_unknown(sock, company):
    in_tls(sock, company.certificate)


def _with_a_check_after_the_handshake(sock, company):
    in_tls(sock, remote_server.the_proxy().authority.bundle()).close()
    raise ssl.SSLCertVerificationError


def _with_only_http_2(sock, company):
    in_tls(sock, company.certificate, ["h2"]).close()


def _with_no_http(sock, company):
    sock.sendall(b"\0hello")
    sock.shutdown(socket.SHUT_WR)
    if sock.makefile("rb").read() != b"got \0hello":
        raise ConnectionResetError


@pytest.mark.parametrize(
    ("client", "reason", "works"),
    [
        (_with_our_authority_unknown, "doesn't trust the certificate", False),
        (_with_a_check_after_the_handshake, "doesn't trust the certificate", False),
        (_with_only_http_2, "only HTTP/2, as gRPC", True),
        (_with_no_http, "doesn't speak HTTP", True),
    ],
)
def test_what_cannot_be_recorded_is_a_miss_or_a_warning(company, path, client, reason, works):
    def call():
        with to_the_proxy(f"CONNECT {HOST}:443") as (sock, _), contextlib.suppress(OSError):
            client(sock, company)
            return True
        return False

    with pytest.raises(CassetteMiss, match=f"(?s){HOST}.*{reason}.*ignore"), use_cassette(path):
        assert not call()
    assert company.tunnels == []
    with pytest.warns(UserWarning, match=reason), use_cassette(path, "record"):
        assert call() == works


def test_a_spare_connection_is_no_miss(path):
    with use_cassette(path, "record"):
        by_urllib(prompt())
    with (
        use_cassette(path),
        to_the_proxy(f"CONNECT {HOST}:443") as (sock, _),
        in_tls(sock, remote_server.the_proxy().authority.bundle()),
    ):
        assert text_of(by_urllib(prompt())) == "Answer 1 to: Hi"


@pytest.mark.parametrize("mode", ["replay", "record"])
def test_a_websocket_is_turned_down_and_fails_no_test(company, path, mode):
    upgrade = "connection: upgrade\r\nupgrade: websocket\r\n"
    with use_cassette(path, mode), to_the_proxy(f"GET {URL}", upgrade) as (_, reply):
        assert reply.startswith(b"HTTP/1.1 426")
    assert (company.seen, company.tunnels) == ([], [])


def test_an_upgrade_for_an_ignored_host_goes_through(company, path):
    switching = replies.Reply(b"", 101, {"connection": "upgrade", "upgrade": "tcp"})
    company.will(switching)
    upgrade = "connection: upgrade\r\nupgrade: tcp\r\n"
    with (
        use_cassette(path, ignore_hosts=[HOST]),
        to_the_proxy(f"GET {URL}", upgrade) as (sock, reply),
    ):
        assert reply.startswith(b"HTTP/1.1 101")
        assert text_of(ask_in(sock)) == "Answer 2 to: Hi"


class _Socks(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read(3)
        self.wfile.write(b"\5\0")
        length = self.rfile.read(5)[4]
        host = self.rfile.read(length + 2)[:-2]
        self.wfile.write(b"\5\0\0\1\0\0\0\0\0\0")
        self.wfile.write(self.rfile.read() + host)


def test_a_tunnel_goes_through_the_user_s_socks_proxy(tmp_path, monkeypatch):
    pytest.importorskip("socksio")
    with socketserver.TCPServer(("127.0.0.1", 0), _Socks) as socks:
        threading.Thread(target=socks.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5h://127.0.0.1:{socks.server_address[1]}")
        with to_the_proxy("CONNECT db.test:5432") as (sock, _):
            sock.sendall(b"to ")
            sock.shutdown(socket.SHUT_WR)
            assert sock.makefile("rb").read() == b"to db.test"


def shown(name, **options):
    return subprocess.check_output(f'printf %s "${name}"', shell=True, text=True, **options)


@needs_sh
@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_a_child_of_a_replay_gets_the_placeholder(path, monkeypatch, name):
    monkeypatch.setenv(name, "before")
    with use_cassette(path):
        assert shown(name) == PLACEHOLDER
        os.environ[name] = KEY
        assert shown(name) == shown(name, env={name: KEY}) == PLACEHOLDER
    assert shown(name) == KEY
    for settings in {"mode": "record"}, {"placeholder_keys": "off"}:
        with use_cassette(path, **settings):
            assert shown(name) == KEY


@needs_sh
def test_the_variables_last_as_long_as_the_cassette_whatever_the_app_does(company, path):
    theirs = os.environ["https_proxy"]
    with use_cassette(path):
        ours = shown("https_proxy")
        with mock.patch.dict(os.environ, clear=True):
            pass
        os.putenv("SET_BELOW_PYTHON", "1")
        assert (shown("https_proxy"), shown("SET_BELOW_PYTHON")) == (ours, "1")
        os.unsetenv("SET_BELOW_PYTHON")
    assert shown("https_proxy") == theirs != ours
    assert shown("LLM_CASSETTE_PARENT") == shown("NODE_OPTIONS").partition("divert")[1] == ""
    for settings in {"proxy": False}, {"subprocesses": False}:
        with use_cassette(path, **settings):
            assert shown("https_proxy") == theirs


@needs_sh
@needs_fork
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_children_of_a_child_get_the_proxy_too(path):
    code = "import os, subprocess; os.environ['https_proxy'] = 'other'; subprocess.run('env')"
    with use_cassette(path), ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        ours = shown("https_proxy")
        assert pool.submit(shown, "https_proxy").result() == ours
        assert f"https_proxy={ours}" in subprocess.check_output(
            [sys.executable, "-c", code], text=True
        )


_SHOW = "'sh', '-c', 'echo $HTTPS_PROXY'"


@needs_sh
@pytest.mark.parametrize(
    "launch",
    [
        f"os.execvpe('sh', [{_SHOW}], os.environ)",
        f"os.waitpid(os.posix_spawnp('sh', [{_SHOW}], {{}}), 0)",
        f"os.environ['HTTPS_PROXY'] = 'proxy.test:1'; os.execlp('sh', {_SHOW})",
        "os.environ.clear(); os.system('echo $HTTPS_PROXY')",
    ],
)
def test_a_child_that_has_not_joined_hands_the_proxy_on_without_subprocess(path, launch):
    with use_cassette(path):
        shown = subprocess.check_output([sys.executable, "-c", f"import os; {launch}"], text=True)
    assert shown.strip() == address().geturl()


@needs_sh
@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_node_hands_the_proxy_to_a_child_that_has_an_environment_of_its_own(path):
    script = """
    const { execSync, spawn } = require("child_process");
    const options = { stdio: "inherit", env: { NODE_OPTIONS: "--no-warnings", OWN: "a=b" } };
    const show = 'echo "$HTTPS_PROXY $OWN $NODE_OPTIONS"';
    execSync(show, options);
    spawn("/bin/sh", ["-c", show], options);
    """
    with use_cassette(path):
        waited, spawned = subprocess.check_output(["node", "-e", script], text=True).splitlines()
    assert waited == spawned
    assert waited.startswith(f"{address().geturl()} a=b --require ")
    assert waited.endswith('divert.cjs" --no-warnings')


def test_a_child_that_joins_sees_the_user_s_own_variables(company, path):
    code = "import os; print(os.environ['https_proxy'], os.environ['SSL_CERT_FILE'], sep='\\n')"
    with use_cassette(path):
        lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines == [os.environ["https_proxy"], str(company.certificate)]


def by_python_with_httpx(body):
    code = "import httpx, json, sys\n"
    code += "print(httpx.post(sys.argv[1], json=json.loads(sys.argv[2])).text)"
    return by_python(body, code=code)


@contextlib.contextmanager
def left_running(path, work):
    """Give a function that has a thread of an ended cassette do `work`, and waits for that."""
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait(20) and work())
    with use_cassette(path) as cassette:
        thread.start()
    barrier = Barrier(cassette._session.settings, "it is left over.", model_calls_only=True)
    with for_leftover_threads(barrier):
        yield lambda: (go.set(), thread.join())


@pytest.mark.parametrize("client", [pytest.param(by_curl, marks=needs_curl), by_python_with_httpx])
def test_a_child_of_a_finished_test_s_thread_is_refused(company, path, client):
    def work():
        with contextlib.suppress(subprocess.CalledProcessError):
            client(prompt("late"))

    refusals.clear()
    with left_running(path, work) as finish:
        finish()
        assert text_of(client(prompt())) == "Answer 1 to: Hi"
    assert "it is left over" in refusals.pop()
    assert len(company.seen) == 1


def test_the_warning_of_a_stray_call_covers_a_client_with_no_adapter(project, company):
    project.load_only()
    project.tests(
        f"""
        import threading, urllib.request

        go, headers = threading.Event(), {{"content-type": "application/json"}}
        request = urllib.request.Request({URL!r}, {prompt()!r}, headers)
        thread = threading.Thread(
            target=lambda: go.wait(20) and urllib.request.build_opener().open(request).read()
        )

        def test_first(llm_cassette): thread.start()
        def test_second(llm_cassette): go.set(); thread.join()
        """
    )
    result = project.run("--llm-record")
    result.stdout.fnmatch_lines(["*test_second has a call from a thread that *test_first*"])
