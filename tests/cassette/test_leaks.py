"""Which call a leaked credential is said to be in."""

import json

from pytest_cassette_llm.cassette.leaks import leaks
from pytest_cassette_llm.cassette.storage import read_file


def test_a_header_stays_with_its_call_when_the_calls_are_put_in_order(tmp_path):
    def interaction(minute, headers):
        return {
            "request": {"method": "GET", "uri": "https://a.test/", "headers": headers},
            "response": {"status": 200},
            "recorded_at": f"2026-01-01T10:0{minute}:00Z",
        }

    path = tmp_path / "a.json"
    stored = [interaction(2, {"x-api-key": ["Zq81hTr0pLm4Xw7c"]}), interaction(1, {})]
    path.write_text(json.dumps({"interactions": stored}))
    assert leaks(path, read_file(path), []) == ["call 2, the request header x-api-key"]
