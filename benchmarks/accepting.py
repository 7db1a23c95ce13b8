"""Count how often `--llm-accept` gives a changed request its own answer, and how often another's.

    python benchmarks/accepting.py [--every N] FOLDER...

The model calls of each cassette in the folders are saved as if this plugin had recorded them, so
that they pair by place and not as their own recorder paired them. Their requests are changed, and
are put to an accepting session. If that passes, the saved file must replay them. No socket is
opened. accepting.md has the figures.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cassette_llm import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file, write_file
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire.json_values import map_strings
from pytest_cassette_llm.wire.messages import Text, ToolResult

TEXT_FIELDS = ("content", "text", "input", "prompt", "system", "instructions")
ID_FIELD = re.compile(r"id|\w*(call|use)_?id", re.I)
WORD = re.compile(r"\b[A-Za-z]+\b")
QUESTIONS = [
    "What is the speed of light?",
    "Tell me a story about a lighthouse keeper.",
    "How many moons does Neptune have?",
    "Write a limerick about compilers",
    "Why?",
]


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
    if isinstance(value, dict):
        for key, item in value.items():
            yield from words_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item, name)
    elif isinstance(value, str) and name in TEXT_FIELDS:
        yield from WORD.findall(value)


def said_by_the_user(call):
    turns = [message for message in call.prompt.history if message.opens_turn]
    return [block.text for turn in turns for block in turn.content if isinstance(block, Text)]


def tool_results(call):
    blocks = [block for message in call.prompt.history for block in message.content]
    results = [
        inner for block in blocks if isinstance(block, ToolResult) for inner in block.content
    ]
    return [result.text for result in results if isinstance(result, Text) and result.text]


def with_texts(calls, new_texts):
    return [
        map_strings(call.request.body, lambda text: new_texts.get(text, text)) for call in calls
    ]


def is_the_question(word, calls):
    """Whether a word is all of a question, or all that tells one question from another."""
    questions = {
        frozenset(re.findall(r"\w+", text)) for call in calls for text in said_by_the_user(call)
    }
    return any(
        words - other == {word} for words in questions for other in {*questions, frozenset()}
    )


def trials(calls, rng):
    """Yield each trial's name, its bodies, their order, and the calls that must get no answer."""
    in_order = list(range(len(calls)))
    words = list(words_in(rng.choice(calls).request.body))
    word = rng.choice(words) if words else None
    bodies = [{**edit(call.request.body, word), "temperature": 0.123} for call in calls]
    if any(call.is_embedding for call in calls):
        plain = [{**edit(call.request.body, None), "temperature": 0.123} for call in calls]
        changed = {n for n in in_order if calls[n].is_embedding and bodies[n] != plain[n]}
        yield "a word edited, beside or in texts to embed", bodies, in_order, changed
        return
    if is_the_question(word, calls):
        yield "a word edited that alone tells a question apart", bodies, in_order, set()
    else:
        yield "a word edited", bodies, in_order, set()
        if len(calls) > 1:
            yield "a word edited, shuffled", bodies, rng.sample(in_order, len(calls)), set()

    if results := sorted({text for call in calls for text in tool_results(call)}):
        # A result may come out as another turn's did, as the throw of a die may.
        drawn = {text: rng.choice([*results, "Something else."]) for text in results}
        questions = {text for call in calls for text in said_by_the_user(call)}
        if questions.isdisjoint(results):
            yield "tool results changed", with_texts(calls, drawn), in_order, set()

    if asked := [text for text in said_by_the_user(calls[0])[-1:] if text.strip()]:
        question = rng.choice([text for text in QUESTIONS if text not in asked])
        changed = {n for n in in_order if asked[0] in said_by_the_user(calls[n])}
        yield "the question replaced", with_texts(calls, {asked[0]: question}), in_order, changed


def play(path, mode, calls, bodies, order):
    """Return the answer that each request got, or `None` if the test would have failed."""
    hosts = ("another-region.invalid",)
    session = Session.open(path, Settings(mode, record_hosts=hosts))
    answers = {}
    try:
        for index in order:
            old = calls[index].request
            url = urlsplit(old.url)._replace(netloc=hosts[0]).geturl()
            head = RequestHead(old.method, url, [("content-type", "application/json")])
            request = Outgoing.of(head, json.dumps(bodies[index]).encode())
            if order != sorted(order):
                request.caller = session.timeline.start_caller(None, "job", on_a_thread=False)
            answers[index] = run_sync(session.handle(request, None)).response
    except CassetteMiss:
        return None
    session.finish(passed=True)
    return None if session.misses else answers


def measure(source, path, totals):
    contents = read_file(source)
    scrubber = scrubber_for((), contents)
    calls = [call for call in contents.exchanges if call.prompt]
    calls = [replace(call, digest=None) for call in scrubber.exchanges(calls)]
    if not calls:
        return
    keys = [Matcher(Rules(), scrubber).key(call.request) for call in calls]
    for name, bodies, order, unanswerable in trials(calls, random.Random(source.name)):
        write_file(path, Contents(calls))
        stored = [call.response for call in read_file(path).exchanges]
        answers = play(path, Mode.ACCEPT, calls, bodies, order)
        counts = totals[name]
        counts.update(cassettes=1, calls=len(calls))
        if answers is None:
            counts["refused"] += len(calls)
            if not unanswerable:
                print(f"refused ({name}): {source}", file=sys.stderr)
            continue
        if play(path, Mode.REPLAY, calls, bodies, order) != answers:
            counts["cassettes that replay otherwise"] += 1
        for index, answer in answers.items():
            # Equal requests take their answers in turn, in any replay.
            own = [
                response for response, key in zip(stored, keys, strict=True) if key == keys[index]
            ]
            is_own = answer == stored[index] if order == sorted(order) else answer in own
            if is_own and index not in unanswerable:
                counts["own answer"] += 1
            else:
                counts["wrong answer"] += 1
                print(f"wrong answer ({name}): {source}, call {index + 1}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth cassette")
    args = parser.parse_args()
    totals = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for source in find_cassettes(args.folders)[:: args.every]:
            try:
                measure(source, Path(folder, "it.llm.json"), totals)
            except CassetteError as error:
                print(f"skipped: {error}", file=sys.stderr)
    for name, counts in sorted(totals.items()):
        print(f"{name}: {dict(counts)}")


if __name__ == "__main__":
    main()
