"""A user's project in a temporary folder, with an app that calls the stand-in provider."""

import json
import shutil
import textwrap

from tests.support import installed

KEY = "made-up-Key-0123456789"

APP = """
import os
import ssl
import httpx

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # they are slow to load
client = httpx.Client(verify=NO_CERTIFICATES, headers={"connection": "close"})


def body(prompt, **more):
    messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    return {"model": "gpt-4o-mini", "messages": messages, **more}


def post(json, url=URL):
    key = os.environ.get("OPENAI_API_KEY", "none")
    return client.post(url, json=json, headers={"authorization": f"Bearer {key}"})


def ask(prompt="hello there", **more):
    response = post(body(prompt, **more)).raise_for_status()
    return response.json()["choices"][0]["message"]["content"]
"""
_HEAD = "import pytest\nfrom app import URL, ask, body, post\n"
_QUIET = ("-p", "no:cacheprovider", "-o", "asyncio_default_fixture_loop_scope=function")


class Project:
    def __init__(self, pytester, monkeypatch, server):
        self.pytester, self.server, self.path = pytester, server, pytester.path
        self._monkeypatch = monkeypatch
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        monkeypatch.setattr("sys.dont_write_bytecode", True)
        monkeypatch.setattr("importlib.metadata.distributions", installed.distributions)
        pytester.syspathinsert()
        self.file("app.py", APP)
        self.ini()

    def file(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Python would keep to its bytecode after an edit of the same size within the same second.
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def tests(self, source, name="test_it.py"):
        """`pytest` and the app's `ask`, `post`, `body` and `URL` are imported for it."""
        return self.file(name, _HEAD + textwrap.dedent(source))

    def ini(self, *lines):
        self.file("pytest.ini", "\n".join(["[pytest]", *lines, ""]))

    def load_only(self, *modules):
        """Load no plugin but ours and these, which halves the start of a pytest process."""
        self._monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        plugins = "pytest_cassette_llm.plugin", *modules
        self._monkeypatch.setenv("PYTEST_PLUGINS", ",".join(plugins))

    def run(self, *args, subprocess=False):
        if subprocess:
            return self.pytester.runpytest_subprocess(*_QUIET, *args)
        # That plugin ends a run by collecting garbage, which is slow in this big process.
        return self.pytester.runpytest(*_QUIET, "-p", "no:unraisableexception", *args)

    def record(self, *args, flag="--llm-record", subprocess=False):
        with self._monkeypatch.context() as patch:
            for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY":
                patch.setenv(name, KEY)
            return self.run(flag, *args, subprocess=subprocess)

    def round_trip(self, *args, subprocess=False, **outcomes):
        """Record, stop the server, and replay with no key. Both runs must have `outcomes`."""
        self.record(*args, subprocess=subprocess).assert_outcomes(**outcomes)
        self.server.stop()
        result = self.run(*args, subprocess=subprocess)
        result.assert_outcomes(**outcomes)
        return result

    def cassettes(self):
        """Each file's bytes, by its path from the project's folder."""
        found = sorted(self.path.rglob("*.llm.json"))
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in found}

    def stored(self):
        """The calls of the only cassette, as they are in the file."""
        [content] = self.cassettes().values()
        document = json.loads(content)
        calls = document.get("calls", [])
        for section in document.get("tests", []):
            calls += [{"test": section["test"], **call} for call in section["calls"]]
        return calls
