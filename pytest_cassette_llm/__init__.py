"""Record LLM calls once, replay them offline through the real SDK, and fail on token drift."""

import importlib

from pytest_cassette_llm import _real  # It takes the clock before a test can freeze it.

# Every Python child of a test imports this package as it starts, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pytest_cassette_llm._errors import CassetteError, CassetteMiss
    from pytest_cassette_llm.cassette.call import Call, Cassette
    from pytest_cassette_llm.cassette.model import Request, Response
    from pytest_cassette_llm.intercept.use_cassette import use_cassette
    from pytest_cassette_llm.recorder.live_cassette import LiveCassette
    from pytest_cassette_llm.wire.events import Event, ToolCall, Usage
    from pytest_cassette_llm.wire.protocols.openai_chat import chat_request

__all__ = [
    "Call",
    "Cassette",
    "CassetteError",
    "CassetteMiss",
    "Event",
    "LiveCassette",
    "Request",
    "Response",
    "ToolCall",
    "Usage",
    "chat_request",
    "use_cassette",
]

# pytest imports this package on every run, so each name is loaded when it is first asked for.
_HOMES = {
    "Call": "cassette.call",
    "Cassette": "cassette.call",
    "CassetteError": "_errors",
    "CassetteMiss": "_errors",
    "Event": "wire.events",
    "LiveCassette": "recorder.live_cassette",
    "Request": "cassette.model",
    "Response": "cassette.model",
    "ToolCall": "wire.events",
    "Usage": "wire.events",
    "chat_request": "wire.protocols.openai_chat",
    "use_cassette": "intercept.use_cassette",
}

# A type checker that saw `__getattr__` would accept any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # A module that is loaded under pyfakefs gets a fake `os` for good.
        with _real.real_files():
            module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
        return getattr(module, name)
