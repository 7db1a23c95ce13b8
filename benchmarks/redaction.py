"""Measure how many made-up credentials are removed, and how many harmless texts are changed.

    python benchmarks/redaction.py [--seeds N] [--verbose] SET.py...
    python benchmarks/redaction.py --speed [--megabytes N]

A set is a module with two generators. Each is given a seeded `random.Random`, and builds its
values from that, so that no file holds a token:

    def secrets(rng):
        value = "".join(rng.choices(string.ascii_letters + string.digits, k=32))
        yield "env line", f"SERVICE_TOKEN={value}", value  # a label, the text, and the secret in it

    def harmless(rng):
        yield "commit", f"commit {rng.randbytes(20).hex()}"  # a label, and the text

Each text is scrubbed twice, knowing nothing else: as a tool's output in a request, and as an answer
that is streamed in pieces. A secret counts as stored if either keeps 12 of its characters in a row,
or all of a shorter one. Without `--verbose` no label or text is shown, so a set can be scored
without being seen. redaction.md has the figures.
"""

import argparse
import json
import random
import runpy
import string
import time

from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets

URL = "https://api.example.test/v1/chat/completions"
LONGEST_KEPT = 11
MB = 1_000_000
ROUNDS = 7
LONGEST_REPEATED = 1  # Seconds for a MB.


def scrubbed(content, chunks=(), content_type="text/event-stream"):
    request = Request("POST", URL, "json", {"messages": [{"role": "tool", "content": content}]})
    response = Response(200, {"content-type": content_type}, tuple(chunks))
    [clean] = Scrubber(Secrets()).exchanges([Exchange(request, response)])
    return clean


def frames_of(text, size):
    for start in range(0, len(text), size):
        delta = {"index": 0, "delta": {"content": text[start : start + size]}}
        yield f"data: {json.dumps({'choices': [delta]})}\n\n".encode()


def as_stored(text):
    """Return what is stored of a text as a tool's output, and as a streamed answer."""
    as_output = scrubbed(text).request.body["messages"][0]["content"]
    return as_output, scrubbed("", frames_of(text, 5)).reply.text


def holds_a_piece(text, secret):
    size = min(LONGEST_KEPT + 1, len(secret))
    return any(secret[start : start + size] in text for start in range(len(secret) - size + 1))


def score(path, seeds):
    """Return the secrets and the harmless texts of a set, each with what was wrongly stored."""
    module = runpy.run_path(str(path))
    secrets, harmless = [], []
    for seed in seeds:
        for label, text, secret in module["secrets"](random.Random(seed)):
            if not holds_a_piece(text, secret):
                raise ValueError(f"the text of {label!r} does not hold its secret")
            wrong = [stored for stored in as_stored(text) if holds_a_piece(stored, secret)]
            secrets.append((label, wrong))
        for label, text in module["harmless"](random.Random(seed)):
            harmless.append((label, [stored for stored in as_stored(text) if stored != text]))
    return secrets, harmless


def report(path, seeds, verbose):
    secrets, harmless = score(path, range(seeds))
    stored, changed = ([case for case in cases if case[1]] for cases in (secrets, harmless))
    removed = len(secrets) - len(stored)
    print(
        f"{path}: {removed} of {len(secrets)} secrets removed ({removed / len(secrets):.1%}), "
        f"{len(changed)} of {len(harmless)} harmless texts changed"
    )
    if verbose:
        for kind, cases in ("stored", stored), ("changed", changed):
            for label, wrong in cases:
                print(f"  {kind}: {label}: {wrong[0][:200]!r}")


def texts_to_time(size=MB):
    """Yield a label and about `size` of text: ordinary ones, and then ones made to be slow."""
    rng = random.Random(0)

    def noise(length):
        return "".join(rng.choices(string.ascii_letters + string.digits, k=length))

    def filled(line):
        lines, length = [], 0
        while length < size:
            lines.append(line())
            length += len(lines[-1])
        return "".join(lines)

    with open(argparse.__file__, encoding="utf-8") as file:
        source = file.read()
    yield "source code", filled(lambda: source)
    yield "prose", filled(lambda: "The key to the design is a token that passes between them. ")
    yield "base64", noise(size)
    rows = [{"id": number, "name": noise(12), "city": "Lyon"} for number in range(size // 55)]
    yield "JSON rows", json.dumps(rows)
    yield (
        "a log with a token in each line",
        filled(
            lambda: (
                f"2026-01-01T10:00:00Z INFO GET /v1/items?page=2&token={noise(32)} 200 in 12 ms\n"
            )
        ),
    )
    pieces = ["key=", "key:", "password: ", "password=a ", "token ", "api_key=abcdefgh ", "pw"]
    pieces += ["secret='", "://a:", "://a:b@", "eyJ", "-eyJaaaaaaaaaaaaaaaaaaaa", "sk-", " ", "a"]
    pieces += [
        "PRIVATE KEY-----",
        "\\",
        "\\n",
        '\\"key',
        "cookie: ",
        "key,a\n",
        "mysql ",
        "curl -u",
    ]
    for piece in pieces:
        yield f"{piece!r} repeated", piece * (size // len(piece))
    yield "JSON of empty strings", json.dumps([""] * (size // 4))
    yield "JSON of short strings", json.dumps([noise(4) for _ in range(size // 8)])
    yield "only names and harmless values", filled(lambda: f"key=item-{rng.randrange(10**6)} ")
    yield "only secrets", filled(lambda: f"token={noise(20)} ")

    # In these, no passage comes twice, so nothing is saved by judging each passage once.
    def log_line(name):
        return (
            f"{rng.random():.9f} INFO GET /v1/items?{name}={noise(32)} 200 {rng.randrange(999)}\n"
        )

    yield "a varied log with a token in each line", filled(lambda: log_line("token"))
    yield "a varied log with a page token in each line", filled(lambda: log_line("pageToken"))
    rows = [{"id": number, "api_key": noise(32)} for number in range(size // 60)]
    yield "JSON rows with a key in each", json.dumps(rows)
    yield "a table of keys", "id,api_key\n" + filled(lambda: f"{rng.randrange(999)},{noise(32)}\n")
    yield "only vendors' tokens", filled(lambda: f"ghp_{noise(36)}\n")
    yield "one password", "password=" + noise(size)
    yield "the repeated pieces, shuffled", filled(lambda: rng.choice(pieces))
    yield "only secrets with new names", filled(lambda: f"{noise(6).upper()}_TOKEN={noise(20)}\n")
    yield "only short passwords", filled(lambda: f"pwd={noise(8)}\n")


def report_speed(size):
    scrubbed("password=" + "a1" * 20)  # The patterns are compiled once in a run.
    texts = dict(texts_to_time(size))
    best = dict.fromkeys(texts, 0.0)
    # A busy machine is slow for seconds at a time, so the texts take turns.
    for _ in range(ROUNDS):
        for label, text in texts.items():
            if best[label] < LONGEST_REPEATED:
                start = time.process_time()
                scrubbed(text)
                seconds = (time.process_time() - start) * MB / len(text)
                best[label] = min(best[label] or seconds, seconds)
    for label, seconds in best.items():
        print(f"{seconds:6.3f} s for a MB: {label}")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--megabytes", type=float, default=1)
    args = parser.parse_args()
    if not (args.sets or args.speed):
        parser.error("give a set, or --speed")
    for path in args.sets:
        report(path, args.seeds, args.verbose)
    if args.speed:
        report_speed(int(args.megabytes * MB))


if __name__ == "__main__":
    main()
