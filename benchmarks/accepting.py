"""Measure how often `--llm-accept` gives a changed request its own answer.

    python benchmarks/accepting.py FOLDER...

Each cassette in the folders is imported. Its requests are then changed in a setting, a word of the
prompt, the tool-call ids and the host, and are put to an accepting session. If that passes, the
saved file must replay them. No socket is opened. docs/changes.md has the figures.
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cassette_llm import CassetteMiss
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file, write_file
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings

TEXT_FIELDS = ("content", "text", "input", "prompt", "system", "instructions")
ID_FIELD = re.compile(r"id|\w*(call|use)_?id", re.I)


def edit(value, word, name=""):
    """Return a body with other tool-call ids, and with `word` changed wherever its text has it."""
    if isinstance(value, dict):
        return {key: edit(item, word, key) for key, item in value.items()}
    if isinstance(value, list):
        return [edit(item, word, name) for item in value]
    if isinstance(value, str) and ID_FIELD.fullmatch(name):
        return value[::-1]
    if isinstance(value, str) and name in TEXT_FIELDS and word:
        return re.sub(rf"\b{word}\b", "edited", value)
    return value


def words_in(value, name=""):
    """Yield the words of the text in a body."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from words_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item, name)
    elif isinstance(value, str) and name in TEXT_FIELDS:
        yield from re.findall(r"\b[A-Za-z]+\b", value)


def changed_requests(calls, rng):
    """Return the head and the content of each call's request, after all four changes."""
    words = list(words_in(rng.choice(calls).request.body))
    word = rng.choice(words) if words else None
    requests = []
    for call in calls:
        request = call.request
        url = urlsplit(request.url)._replace(netloc="another-region.invalid").geturl()
        body = {**edit(request.body, word), "temperature": 0.123}
        head = RequestHead(request.method, url, [("content-type", "application/json")])
        requests.append((head, json.dumps(body).encode()))
    return requests


def play(path, settings, requests, order, *, side_by_side):
    """Return the answer that each request got, or `None` if the test would have failed."""
    session = Session.open(path, settings)
    answers = {}
    try:
        for index in order:
            caller = None
            if side_by_side:
                caller = session.timeline.start_caller(None, "job", on_a_thread=False)
            request = Outgoing.of(*requests[index])
            request.caller = caller
            answers[index] = run_sync(session.handle(request, None)).response
    except CassetteMiss:
        return None
    session.finish(passed=True)
    return None if session.misses else answers


def measure(source, path, totals):
    contents = read_file(source)
    scrubber = scrubber_for((), contents)
    calls = [each for each in contents.exchanges if each.prompt]
    calls = [replace(each, digest=None) for each in scrubber.exchanges(calls)]
    if not calls:
        return
    rng = random.Random(source.name)
    requests = changed_requests(calls, rng)
    keys = [Matcher(Rules(), scrubber).key(each.request) for each in calls]
    in_order = list(range(len(calls)))
    trials = {"in order": in_order}
    if len(calls) > 1:
        trials["shuffled, each from its own task"] = rng.sample(in_order, len(calls))
    for name, order in trials.items():
        write_file(path, Contents(calls, 1))
        stored = [each.response for each in read_file(path).exchanges]
        side_by_side = name != "in order"
        answers = play(path, Settings(Mode.ACCEPT), requests, order, side_by_side=side_by_side)
        counts = totals.setdefault(name, Counter())
        counts.update(cassettes=1, calls=len(calls))
        if answers is None:
            counts["refused"] += len(calls)
            print(f"refused ({name}): {source}", file=sys.stderr)
            continue
        again = play(path, Settings(), requests, order, side_by_side=side_by_side)
        counts["cassettes that replay otherwise"] += again != answers
        for index, answer in answers.items():
            # Equal requests take their answers in turn, in any replay.
            own = [stored[other] for other in in_order if keys[other] == keys[index]]
            is_own = answer in own if side_by_side else answer == stored[index]
            counts["own answer" if is_own else "another's answer"] += 1
            if not is_own:
                print(f"another's answer ({name}): {source}, call {index + 1}", file=sys.stderr)


def main(folders):
    totals = {}
    with tempfile.TemporaryDirectory() as folder:
        for source in find_cassettes(folders):
            measure(source, Path(folder, "it.llm.json"), totals)
    for name, counts in totals.items():
        print(f"{name}: {dict(counts)}")


if __name__ == "__main__":
    main(sys.argv[1:])
