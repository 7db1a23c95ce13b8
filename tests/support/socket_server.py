"""A loopback server that speaks OpenAI Realtime, Responses and Gemini Live over WebSockets."""

import contextlib
import itertools
import json
import ssl
import threading

import trustme
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

REALTIME_USAGE = {
    "input_tokens": 130,
    "output_tokens": 60,
    "input_token_details": {
        "text_tokens": 30,
        "audio_tokens": 100,
        "cached_tokens": 50,
        "cached_tokens_details": {"text_tokens": 10, "audio_tokens": 40},
    },
    "output_token_details": {"text_tokens": 10, "audio_tokens": 50},
}
GEMINI_USAGE = {
    "promptTokenCount": 130,
    "responseTokenCount": 60,
    "promptTokensDetails": [
        {"modality": "TEXT", "tokenCount": 30},
        {"modality": "AUDIO", "tokenCount": 100},
    ],
    "responseTokensDetails": [{"modality": "AUDIO", "tokenCount": 60}],
}


class SocketServer:
    """It answers "You said: ..." and counts its handshakes in `hits`.

    A prompt of "weather" gets a tool call. A path that none of the APIs has goes to `script`.
    """

    def __init__(self, authority_file=None):
        """With an `authority_file`, it speaks TLS, and writes there what a client must trust."""
        self.hits, self.refusal, self.script = 0, None, None
        self._numbers = itertools.count(1)
        context = None
        if authority_file:
            authority = trustme.CA()
            authority.cert_pem.write_to_path(authority_file)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
        self._server = serve(self._handle, "127.0.0.1", 0, process_request=self._count, ssl=context)
        self.address = f"127.0.0.1:{self._server.socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()

    def _count(self, connection, request):
        self.hits += 1
        return connection.respond(*self.refusal) if self.refusal else None

    def _handle(self, connection):
        path = connection.request.path
        with contextlib.suppress(ConnectionClosed):
            if self.script:
                self.script(connection)
            elif "Bidi" in path:
                for message in self._gemini(map(json.loads, connection)):
                    connection.send(json.dumps(message, indent=2).encode())
            else:
                speak = self._realtime if "/realtime" in path else self._responses
                for message in speak(map(json.loads, connection)):
                    connection.send(json.dumps(message))

    def _realtime(self, events):
        yield {"type": "session.created", "session": {"id": f"sess_{next(self._numbers)}"}}
        prompt = ""
        for event in events:
            if event["type"] == "conversation.item.create":
                prompt = event["item"]["content"][0]["text"]
                yield {"type": "conversation.item.added", "item": event["item"]}
            elif event["type"] == "input_audio_buffer.append":
                prompt += "~"
                yield {"type": "input_audio_buffer.speech_started"}
            elif event["type"] == "response.create":
                response = {"id": f"resp_{next(self._numbers)}", "status": "in_progress"}
                yield {"type": "response.created", "response": response}
                for piece in _pieces(prompt, "response.output_audio_transcript.delta"):
                    yield {**piece, "response_id": response["id"]}
                yield {"type": "rate_limits.updated", "rate_limits": []}
                response = {**response, "status": "completed", "usage": REALTIME_USAGE}
                yield {"type": "response.done", "response": response}

    def _responses(self, events):
        for event in events:
            response = {"id": f"resp_{next(self._numbers)}", "model": event["model"], "output": []}
            yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
            yield from _pieces(event["input"], "response.output_text.delta")
            usage = {"input_tokens": 130, "output_tokens": 60}
            response = {**response, "status": "completed", "usage": usage}
            yield {"type": "response.completed", "response": response}

    def _gemini(self, messages):
        for message in messages:
            if "setup" in message:
                yield {"setupComplete": {}}
                continue
            prompt = message["client_content"]["turns"][0]["parts"][0]["text"]
            if prompt == "weather":
                call = {"id": "call_1", "name": "forecast", "args": {"city": "Oslo"}}
                yield {"toolCall": {"functionCalls": [call]}}
            else:
                for text in "You ", "said: ", prompt:
                    yield {"serverContent": {"outputTranscription": {"text": text}}}
            yield {"serverContent": {"turnComplete": True}, "usageMetadata": GEMINI_USAGE}
            yield {"sessionResumptionUpdate": {"resumable": False}}


def _pieces(prompt, kind):
    if prompt == "weather":
        item = {"type": "function_call", "call_id": "call_1", "name": "forecast"}
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
        for delta in '{"city":', '"Oslo"}':
            kind = "response.function_call_arguments.delta"
            yield {"type": kind, "output_index": 0, "delta": delta}
        return
    middle = len(prompt) // 2
    for delta in "You ", "said: ", prompt[:middle], prompt[middle:]:
        yield {"type": kind, "delta": delta}
