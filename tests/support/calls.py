"""Made-up recordings, for tests that need no server. No model wrote their answers."""

import json

import yaml

from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import write_file
from pytest_cassette_llm.checks.thresholds import Threshold
from pytest_cassette_llm.report.rows import Detail, call_rows, limits_of
from pytest_cassette_llm.settings import Settings
from pytest_cassette_llm.tokens._estimators import Estimate, Estimator
from tests.support import replies

CHAT = "https://api.openai.com/v1/chat/completions"
MESSAGES = "https://api.anthropic.com/v1/messages"
MARKUP = (
    '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!-- '
    "</style></title><b>$data ${script}</b> [link](https://example.com) `a|b` &amp; \x1b[31m"
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def chat(prompt="Hi", **more):
    messages = prompt if isinstance(prompt, list) else [user(prompt)]
    return {"model": "gpt-4o-mini", "messages": messages, **more}


def exchange(body=None, answer="Hello", *, url=CHAT, tokens=31, at=None, method="POST"):
    """`answer` is text, the JSON of a response, or a `Reply`."""
    body = chat() if body is None else body
    if isinstance(answer, str):
        make = next(make for end, make in replies.BY_PATH.items() if url.endswith(end))
        answer = make(body, answer, tokens)
    elif not isinstance(answer, replies.Reply):
        answer = replies.as_json(answer)
    chunks = (answer.body,) if isinstance(answer.body, bytes) else tuple(answer.body)
    response = Response(answer.status, answer.headers, chunks)
    return Exchange(Request(method, url, "json", body), response, at)


class Thirty(Estimator):
    def estimate(self, prompt):
        return Estimate(30, "a test")


def measured(*exchanges, estimator=Thirty):
    return stored_calls(exchanges, estimator)


def save(path, *exchanges):
    write_file(path, Contents(list(exchanges)))
    return path


def save_as_vcr(path, *exchanges, headers=None):
    interactions = [
        {
            "request": {
                "method": each.request.method,
                "uri": each.request.url,
                "headers": {name: [value] for name, value in (headers or {}).items()},
                "body": json.dumps(each.request.body),
            },
            "response": {
                "status": {"code": each.response.status, "message": "OK"},
                "headers": {name: [value] for name, value in each.response.headers.items()},
                "body": {"string": each.response.content.decode()},
            },
        }
        for each in exchanges
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump({"interactions": interactions, "version": 1}), newline="\n")
    return path


def row(name, *exchanges, threshold=None):
    """A test's row in a report. Each call is estimated at 30 tokens."""
    settings = Settings(
        threshold=Threshold(threshold, "a test"), price_lines=("gpt-4o-mini: 1, 2",)
    )
    detail = Detail(drift=True, costs=True, transcripts=True)
    calls = measured(*exchanges)
    found = call_rows(calls, settings, Scrubber(Secrets()), detail, lambda call: "replayed")
    about = {"id": name, "kind": "test", "outcome": "passed", "cassette": f"{name}.llm.json"}
    return {**about, "threshold": limits_of(settings.gate), "calls": found}
