from gevent import monkey

monkey.patch_all()

import json  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
import urllib.request  # noqa: E402

from with_others import MESSAGES, URL, test_program  # noqa: E402, F401


def test_a_python_child(llm_cassette):
    body = {"model": "gpt-4o-mini", "messages": MESSAGES}
    subprocess.run([sys.executable, "-c", f"import httpx; httpx.post({URL!r}, json={body})"])
    assert len(llm_cassette.calls) == 1


def test_urllib(llm_cassette):
    body = json.dumps({"model": "gpt-4o-mini", "messages": MESSAGES}).encode()
    request = urllib.request.Request(URL, body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        assert response.read() == llm_cassette.calls[0].response.content
