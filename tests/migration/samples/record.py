"""Makes the samples in this folder with cassetter 0.17 and the stand-in provider.

python -m tests.migration.samples.record
"""

from pathlib import Path

import httpx

from tests.support import replies
from tests.support.server import Server

# Text that YAML 1.1 or 1.2 would take for something else, were it not quoted.
AMBIGUOUS = ["no", "2024-01-01", "2024-01-01T10:00:00Z", "1e3", "1_000", "12:30", "=", "010", "<<"]
BODY = {
    "model": "gpt-4o-mini",
    "messages": [{"role": "user", "content": "Café?"}],
    "stop": AMBIGUOUS,
    "logit_bias": {"1": 1e-7, "<<": 1e22, "on": -2, "null": None},
}
AUDIO = b"\xff\x00ID3"


def converse(url):
    """What each call gets. The order is not that of the URLs."""
    with httpx.Client(base_url=url) as client:
        streamed = {**BODY, "stream": True, "stream_options": {"include_usage": True}}
        return [
            client.post("/v1/chat/completions", json=BODY).json()["choices"][0]["message"],
            client.post("/v1/chat/completions", json=streamed).text,
            client.post("/v1/audio/speech", json={"model": "tts", "input": "Hi"}).content,
            client.post("/v1/files", files={"file": ("a.mp3", AUDIO)}).json(),
            client.get("/v1/models").json(),
        ]


def record(path):
    from cassetter import use_cassette

    server = Server()
    server.by_path["/speech"] = lambda *_: replies.Reply(AUDIO, 200, {"content-type": "audio/mpeg"})
    try:
        with use_cassette(str(path), record_mode="all"):
            return converse(server.url)
    finally:
        server.stop()


if __name__ == "__main__":
    for extension in "yaml", "toml":
        record(Path(__file__).with_name(f"cassetter.{extension}"))
