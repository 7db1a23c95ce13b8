"""Fuzz the readers of bytes that we don't control. Only `CassetteError` may come out of them.

    pip install atheris
    python -m benchmarks.fuzz TARGET [-max_total_time=180 ...]

TARGET is frames, protocols, ours, round_trip, foreign, media, secrets, server or proxy.
Further arguments are libFuzzer's. A finding is saved as `crash-*`; give that file to run it again.
"""

import asyncio
import base64
import contextlib
import gzip
import json
import logging
import random
import ssl
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import atheris

# The libraries that parse for us are instrumented too, so that the fuzzer finds its way into them.
with atheris.instrument_imports(["pytest_cassette_llm", "h11", "imagesize", "pypdf", "tinytag"]):
    import imagesize  # noqa: F401
    import pypdf  # noqa: F401
    import tinytag  # noqa: F401

    from pytest_cassette_llm import Cassette, CassetteError, use_cassette
    from pytest_cassette_llm.cassette import storage
    from pytest_cassette_llm.cassette.formats import other_recorders, plain_yaml, reader, writer
    from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
    from pytest_cassette_llm.cassette.redaction import scrubber
    from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
    from pytest_cassette_llm.cassette.redaction.secrets import Secrets
    from pytest_cassette_llm.cassette.rewriting import is_json
    from pytest_cassette_llm.intercept.remote.addresses import Addresses
    from pytest_cassette_llm.intercept.remote.connection import Connection, Refusal
    from pytest_cassette_llm.intercept.remote.proxy import Proxy, basic
    from pytest_cassette_llm.intercept.remote.streams import Tcp
    from pytest_cassette_llm.intercept.remote.tunnels import ProxyService
    from pytest_cassette_llm.wire.frames import Splitter, framing_of, parse_frames, split
    from pytest_cassette_llm.wire.json_values import parse
    from pytest_cassette_llm.wire.media_size import measure, size_in_label
    from pytest_cassette_llm.wire.protocols import PROTOCOLS, read_prompt
    from pytest_cassette_llm.wire.reply_reader import read_bill, read_reply

import yaml

from benchmarks.redaction import frames_of
from benchmarks.redaction_sets import first
from tests.support import media_files, more_replies, replies

KEY = "madeUp0123456789Zq"
RARER_SECRETS = (
    '<add value="swordfish" key="DbPassword"/>',
    '[{"value": "swordfish", "tags": [{"name": "a"}], "name": "DB_PASSWORD"}]',
    "env:\n  - value: swordfish\n    name: DB_PASSWORD\n",
    "A=1\nDB_PASSWORD=correct horse battery\npassword: hunter2 x9! # old\n",
    "user  password\n----  --------\nana   swordfish\n",
)
FRAMINGS = None, "sse", "lines", "aws"
CONTENT_TYPES = (
    "application/json",
    "text/event-stream",
    "application/x-ndjson",
    "application/vnd.amazon.eventstream",
)
FROZEN = Path(__file__).parents[1] / "tests" / "frozen"
SAMPLES = Path(__file__).parents[1] / "tests" / "migration" / "samples"
ODD = None, True, -1, 1.5, 1e300, 10**30, "", "x", [], [None], [[]], {}, {"": 1}
SCRATCH = tempfile.TemporaryDirectory()
LOOP = asyncio.new_event_loop()
PROXY = Proxy(port=1)
PASSWORD = basic(urlsplit(PROXY.variables({})["HTTPS_PROXY"]).netloc.partition("@")[0]).encode()
REQUESTS = (
    b"GET ADDRESS/models?a=1 HTTP/1.1\r\nHost: a\r\n\r\nHEAD ADDRESS HTTP/1.0\r\n\r\n",
    b"POST ADDRESS/v1 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
    b"PUT ADDRESS HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"CONNECT b.test:443 HTTP/1.1\r\nHost: b.test\r\nUpgrade: websocket\r\n\r\n",
)
OTHER_MEDIA = (
    b"GIF89a\2\0\3\0",
    b"RIFF\x1e\0\0\0WEBPVP8X\n\0\0\0",
    b"\0\0\0\x10ftypavif\0\0\0\0\0\0\0\x20meta",
    b"\0\0\0\x10ftypM4A \0\0\0\0\0\0\0\x30moov\0\0\0\x28mvhd",
    b"fLaC\x80\0\0\x22",
    b"OggS\0\2",
    b"ID3\3\0\0\0\0\0\0\xff\xfb\x90\0",
)


def frames(data):
    """The first byte gives the framing and the size of the chunks."""
    framing, size, content = FRAMINGS[data[0] % 3 + 1], data[0] // 3 + 1, data[1:]
    splitter = Splitter(framing)
    raws = [f for n in range(0, len(content), size) for f in splitter.feed(content[n : n + size])]
    raws += splitter.rest()
    assert raws == split(framing, content)
    assert b"".join(frame.raw for frame in parse_frames(framing, raws)) == content


def protocols(data):
    framing, content = FRAMINGS[data[0] % 4], data[1:]
    chunks = split(framing, content)
    for protocol in PROTOCOLS:
        kinds = [event.type for event in read_reply(protocol, framing, chunks).events]
        assert kinds.count("end") + kinds.count("error") == 1
        read_bill(protocol, framing, chunks)
        read_prompt(protocol, "", parse(content))


def cassette(data):
    """Load it, use what it gives, and convert it as `llm-cassette import` does."""
    path = Path(SCRATCH.name, ["it.llm.json", "it.yaml", "it.toml"][data[0] % 3])
    path.write_bytes(data[1:])
    loaded = Cassette.load(path)
    for call in loaded.calls:
        _ = call.model, call.frames, call.events, call.drift, loaded.find(call.request.json)
    path.with_suffix(".json").write_bytes(in_our_format(storage.read_file(path)))
    storage.read_file(path.with_suffix(".json"))


def round_trip(data):
    """Store the bytes as an answer of each kind, and as a prompt. They must come back the same."""
    kind, content = CONTENT_TYPES[data[0] % 4], data[1:]
    request = Request("POST", "https://a.test/", "json", {"m": [content.decode(errors="replace")]})
    response = Response(200, {"content-type": kind}, tuple(split(framing_of(kind), content)))
    written = writer.dumps(Contents([Exchange(request, response, test="test_it")]))
    try:
        [loaded] = reader.load(written).exchanges
    except CassetteError as error:
        raise AssertionError("a file that was just written can't be read") from error
    assert (loaded.request.body, loaded.response) == (request.body, response)
    assert loaded.digest == writer.digest_of(loaded)


def media(data):
    """A file has the same size as bytes, as base64 and in the label that a cassette stores."""
    size = measure(data)
    assert measure(base64.b64encode(data).decode()) == size
    if size is not None:
        assert size_in_label(f"<media a/b 1 bytes sha256:00 {size}>") == size


def secrets(data):
    """Scrub the bytes as a prompt and as an answer of each kind, with a known key in the prompt."""
    kind, content = CONTENT_TYPES[data[0] % 4], data[1:]
    text = content.decode(errors="replace")
    request = Request("POST", "https://a.test/", "json", {"m": [text, f"{text} {KEY}"]})
    chunks = tuple(split(framing_of(kind), content))
    response = Response(200, {"content-type": kind}, chunks, cut=data[0] > 127)
    known = Secrets()
    known.learn_sent("", [("api-key", KEY)])
    [clean] = scrubber.Scrubber(known).exchanges([Exchange(request, response)])
    assert KEY not in clean.request.body["m"][1]
    if is_json(text):
        assert is_json(clean.request.body["m"][0])
    assert (
        len(clean.response.chunks) == len(chunks) or PLACEHOLDER.encode() in clean.response.content
    )
    # What is stored must match the request that it was made from.
    replay = scrubber.Scrubber(known)
    assert replay.body(request.parts).value == replay.body(clean.request.parts).value


def server(data):
    """Give the bytes to one connection, in memory. No request may name a host of its own."""
    addresses = Addresses(port=1)
    address = urlsplit(addresses.url_for("https://a.test")).path.encode()
    size, content = data[0] + 1, data[1:].replace(b"ADDRESS", address)

    async def answer(client, head):
        destination = addresses.resolve(head.url)
        if destination is None:
            raise Refusal(403, "This is no address.")
        assert urlsplit(destination.url).netloc == "a.test"
        body = await client.read_body(head)
        client.send_head(200, [])
        client.send_pieces([body or b"-"])
        client.send_end()

    LOOP.run_until_complete(send(lambda tcp: Connection(tcp).serve(answer), content, size))


def proxy(data):
    """Give the bytes to the proxy, in memory. Nothing is sent on for a client with no password."""
    size, content = data[0] * 8 + 1, data[1:].replace(b"PASSWORD", PASSWORD)
    service = ProxyService(PROXY)
    service.upstream = NoNetwork()
    with use_cassette(Path(SCRATCH.name, "none.llm.json"), subprocesses=False) as cassette:
        LOOP.run_until_complete(send(service.serve, content, size))
        misses = cassette._session.misses
        assert not any("The server met" in str(miss) for miss in misses.errors())
        assert PASSWORD[6:] in content or not (misses or service.upstream.asked)
        misses.clear()


async def send(serve, content, size):
    tcp = Tcp(serve)
    tcp.connection_made(SilentTransport())
    [serving] = asyncio.all_tasks() - {asyncio.current_task()}
    for start in range(0, len(content), size):
        tcp.data_received(content[start : start + size])
        await asyncio.sleep(0)
    tcp.connection_lost(None)
    with contextlib.suppress(asyncio.CancelledError):
        await serving


class NoNetwork:
    asked = False

    async def connect(self, *arguments, **options):
        self.asked = True
        raise ConnectionRefusedError

    send = connect

    async def close(self, connection):
        pass


def client_hello(*protocols):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(protocols)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="b.test").do_handshake()
    return sent.read()


class SilentTransport:
    """Drops what the server writes."""

    def get_extra_info(self, name):
        return SimpleNamespace(setsockopt=lambda *option: None)

    def __getattr__(self, name):
        return lambda *arguments: None


def in_our_format(contents):
    return writer.dumps(Contents(scrubber.scrubber_for([], contents).exchanges(contents.exchanges)))


def answers():
    """A URL, a request, a content type and a body for each protocol, plain and streamed."""
    turn = [{"role": "user", "content": "Hi"}]
    for end, answer in (replies.BY_PATH | more_replies.BY_PATH).items():
        start = "/model/anthropic.m" if end.startswith(("/converse", "/invoke")) else "/v1"
        for stream in False, True:
            body = {"model": "m", "messages": turn, "stream": stream, "tools": [{"name": "t"}]}
            reply = answer({**body, "stream_options": {"include_usage": True}}, "Hi", 31)
            content = reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)
            yield f"https://a.test{start}{end}", body, reply.headers["content-type"], content


def documents():
    """vcrpy's cassettes of two turns."""
    for number, (url, body, kind, content) in enumerate(answers()):
        headers = {"content-type": [kind], "content-encoding": ["gzip"]}
        stored = content if number % 3 else gzip.compress(content)
        response = {"status": {"code": 200}, "headers": headers, "body": {"string": stored}}
        later = {**body, "messages": body["messages"] * 3}
        sent = {"method": "POST", "uri": url, "headers": {"authorization": "Bearer Made-up-123"}}
        requests = {**sent, "body": json.dumps(body)}, {**sent, "parsed_body": later}
        yield {"interactions": [{"request": each, "response": response} for each in requests]}


def seeds(target):
    if target in ("frames", "protocols", "round_trip"):
        for _, _, kind, content in answers():
            index = FRAMINGS.index(framing_of(kind))
            yield bytes([index + 2 if target == "frames" else index]) + content
    elif target == "secrets":
        cases = [*first.secrets(random.Random(0)), *first.harmless(random.Random(0))]
        for text in [case[1] for case in cases[::7]] + list(RARER_SECRETS):
            yield from (b"\0" + text.encode(), b"\1" + b"".join(frames_of(text, 20)))
    elif target == "media":
        yield from (media_files.png(640, 480, padding=9), media_files.jpeg(30, 20, notes=0))
        yield from (media_files.pdf(2), media_files.wav(0.02))
        yield from (start + b"\1" * 60 for start in OTHER_MEDIA)
    elif target == "server":
        yield from (b"\x20" + request for request in REQUESTS)
    elif target == "proxy":
        head = b" HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: PASSWORD\r\n\r\n"
        requests = [request.replace(b"ADDRESS", b"/v1") for request in REQUESTS]
        inside = *requests, client_hello("http/1.1"), client_hello("h2"), b"PRI * HTTP/2.0\r\n"
        yield from (b"\x20CONNECT b.test:443" + head + content for content in inside)
        yield from (b"\x20GET http://" + host + head for host in (b"b.test/a", b"[::1]:81/"))
    elif target == "ours":
        yield from (b"\0" + path.read_bytes() for path in FROZEN.glob("cassette-*.llm.json"))
        yield from (b"\0" + in_our_format(other_recorders.load(each)) for each in documents())
    else:
        yield from (b"\1" + yaml.safe_dump(each).encode() for each in documents())
        yield b"\1" + (SAMPLES / "cassetter.yaml").read_bytes()
        yield b"\2" + (SAMPLES / "cassetter.toml").read_bytes()


def mutate(data, most, seed):
    """Half of the time change one value, since most changes of bytes only break the syntax."""
    rng, value, dump = random.Random(seed), parse(data[1:]), json.dumps
    if value is None and data[1:].startswith(b"interactions"):
        with contextlib.suppress(CassetteError, UnicodeError):
            value, dump = plain_yaml.parse_yaml(data[1:].decode()), _as_yaml
    slots = list(_slots(value)) if rng.random() < 0.5 else []
    if not slots:
        return atheris.Mutate(data, most)
    (parent, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
    copied = json.loads(json.dumps(other[other_key], default=repr, skipkeys=True))
    parent[key] = rng.choice([rng.choice(ODD), copied])
    return (data[:1] + dump(value).encode())[:most]


def _as_yaml(value):
    return yaml.dump(value, Dumper=yaml.CDumper)


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def main():
    targets = {"frames": frames, "protocols": protocols, "ours": cassette, "foreign": cassette}
    targets |= {"round_trip": round_trip, "media": media, "secrets": secrets}
    targets |= {"server": server, "proxy": proxy}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    name, *arguments = sys.argv[1:]
    if all(each.startswith("-") for each in arguments):
        (folder := Path(SCRATCH.name, "seeds")).mkdir()
        for number, seed in enumerate(seeds(name)):
            (folder / str(number)).write_bytes(seed)
        arguments.append(str(folder))

    logging.disable()  # pypdf warns of every damaged file.

    def run(data):
        with contextlib.suppress(CassetteError):
            targets[name](data or b"\0")

    atheris.Setup([sys.argv[0], "-max_total_time=180", *arguments], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
