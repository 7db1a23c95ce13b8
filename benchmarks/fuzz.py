"""Fuzz the readers of bytes that we don't control. Only `CassetteError` may come out of them.

    pip install atheris
    python -m benchmarks.fuzz {frames,protocols,ours,round_trip,foreign} [-max_total_time=180 ...]

Further arguments are libFuzzer's. A finding is saved as `crash-*`; give that file to run it again.
"""

import contextlib
import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pytest_cassette_llm"]):
    from pytest_cassette_llm import Cassette, CassetteError
    from pytest_cassette_llm.cassette import storage
    from pytest_cassette_llm.cassette.formats import loader, other_recorders, plain_yaml, writer
    from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
    from pytest_cassette_llm.cassette.redaction import scrubber
    from pytest_cassette_llm.wire.frames import Splitter, framing_of, parse_frames, split
    from pytest_cassette_llm.wire.json_values import parse
    from pytest_cassette_llm.wire.protocols import PROTOCOLS, read_prompt
    from pytest_cassette_llm.wire.reply_reader import read_bill, read_reply

import yaml

from tests.support import more_replies, replies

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
    written = writer.dumps(Contents([Exchange(request, response, test="test_it")], 1))
    try:
        [loaded] = loader.load(written).exchanges
    except CassetteError as error:
        raise AssertionError("a file that was just written can't be read") from error
    assert (loaded.request.body, loaded.response) == (request.body, response)
    assert loaded.digest == writer.digest_of(loaded)


def in_our_format(contents):
    return writer.dumps(
        Contents(scrubber.scrubber_for([], contents).exchanges(contents.exchanges), 1)
    )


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
    targets["round_trip"] = round_trip
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    name, *arguments = sys.argv[1:]
    if all(each.startswith("-") for each in arguments):
        (folder := Path(SCRATCH.name, "seeds")).mkdir()
        for number, seed in enumerate(seeds(name)):
            (folder / str(number)).write_bytes(seed)
        arguments.append(str(folder))

    def run(data):
        with contextlib.suppress(CassetteError):
            targets[name](data or b"\0")

    atheris.Setup([sys.argv[0], "-max_total_time=180", *arguments], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
