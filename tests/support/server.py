"""A stand-in provider on a real loopback socket."""

import contextlib
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support import replies


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    content: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def json(self):
        return json.loads(self.content)


def last_text(value):
    """The last piece of prompt text in a request body of any protocol."""
    if isinstance(value, list):
        return last_text(value[-1]) if value else ""
    if isinstance(value, dict):
        keys = "messages", "contents", "input", "content", "parts", "text"
        return last_text(next((value[key] for key in keys if key in value), ""))
    return str(value)


class Server:
    """Answers `Answer N to: <prompt>`, unless `script` holds replies, or functions to give one."""

    def __init__(self):
        self.seen = []
        self.script = deque()
        self.by_path = dict(replies.BY_PATH)
        self.input_tokens = 31
        self._lock = threading.Lock()
        self._connections = []
        self._http = _HTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True)
        self._thread.start()

    def will(self, *script):
        self.script.extend(script)

    def stop(self):
        self._http.shutdown()
        self._http.server_close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def usual(self, seen, text=None):
        for end, answer in self.by_path.items():
            if seen.path.endswith(end):
                number = next(n for n, each in enumerate(self.seen, 1) if each is seen)
                text = text or f"Answer {number} to: {last_text(seen.json)[:60]}"
                return answer(seen.json, text, self.input_tokens)
        return replies.as_json({"ok": True})

    def _answer(self, seen):
        with self._lock:
            self.seen.append(seen)
            reply = self.script.popleft() if self.script else self.usual
        return reply(seen) if callable(reply) else reply


class _HTTPServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.owner._connections.append(self.connection)

    def log_message(self, *args):
        pass

    def _content(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.owner._answer(Seen(self.command, self.path, headers, self._content()))
        self.close_connection = reply is None or reply.drop
        if reply is None:
            return
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("content-length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in reply.body:
            if callable(piece):
                piece()
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if not reply.drop:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_DELETE = _serve
