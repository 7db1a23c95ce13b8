"""The frames in which a WebSocket conversation is kept.

A frame is a word, a colon and a payload. The word says what happened, as the app saw it:

- `text` or `binary`: the app received the payload, in a message of that kind.
- `sent`: the app sent its next message. The payload names the thread or task that did.
- `unsent`: the app tried to, but the server had closed the connection.
- `close`: the server closed the connection. The payload is the code, a space and the reason.
"""

from typing import NamedTuple

SWITCHED = 101
"""A response with this status is a conversation, and its chunks are these frames."""
LOST = 1006
"""The close code of a connection that ended without a closing handshake."""

SocketMessage = str | bytes

RECEIVED = ("text", "binary")
SENT = ("sent", "unsent")
CLOSE = "close"


class Close(NamedTuple):
    """The code and the reason with which a connection was closed."""

    code: int
    reason: str = ""


def is_socket_url(url: str) -> bool:
    return url.startswith(("ws:", "wss:"))


def split(frame: bytes) -> tuple[str, bytes]:
    """Return a frame's word and its payload."""
    word, _, payload = frame.partition(b":")
    return word.decode(errors="replace"), payload


def received_frame(message: SocketMessage) -> bytes:
    """Return the frame for a message that the app received."""
    if isinstance(message, str):
        return b"text:" + message.encode()
    return b"binary:" + message


def sent_frame(sender: str, *, went_out: bool = True) -> bytes:
    """Return the frame that marks the place of a message from the app."""
    word = "sent" if went_out else "unsent"
    return f"{word}:{sender}".encode()


def close_frame(close: Close) -> bytes:
    """Return the frame for the server's closing of the connection."""
    return f"{CLOSE}:{close.code} {close.reason}".rstrip(" ").encode()


def read_message(frame: bytes) -> SocketMessage:
    """Return the message in a `text` or `binary` frame."""
    word, payload = split(frame)
    return payload.decode(errors="replace") if word == "text" else payload


def read_close(frame: bytes) -> Close:
    """Return the code and the reason in a `close` frame. Raise `ValueError` if it has no code."""
    code, _, reason = split(frame)[1].decode(errors="replace").partition(" ")
    return Close(int(code), reason)
