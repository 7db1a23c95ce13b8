"""A cassette file and the stand-in provider, for tests that need no pytest run of their own."""

import json

from pytest_cassette_llm import use_cassette


class Tape:
    def __init__(self, path, server):
        self.path, self.server = path, server
        self.url = f"{server.url}/v1/chat/completions"
        self.options = {}

    def store_everything(self):
        """Take any request to the stand-in for a provider's, as if it were on another machine."""
        self.options["record_hosts"] = ["127.0.0.1"]

    def record(self):
        return use_cassette(self.path, "record", **self.options)

    def replay(self):
        """With the server stopped."""
        self.server.stop()
        return use_cassette(self.path, **self.options)

    def both(self, app):
        """What `app` returns while it is recorded, and while it is replayed."""
        with self.record():
            live = app()
        with self.replay():
            return live, app()

    def same(self, app):
        live, replayed = self.both(app)
        assert live == replayed
        return live

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def calls(self):
        return json.loads(self.text)["calls"]
