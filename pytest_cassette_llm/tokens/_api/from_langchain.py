"""Rewrite the `model_dump()` of a LangChain message as the OpenAI chat message that it stands for.

LangChain is never imported: its messages are known by their `type`.
"""

from typing import Any

from pytest_cassette_llm.wire.json_values import Object, at, objects, string

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "function",
    # A `ChatMessage` names its own role, and this is only the default.
    "chat": "user",
}
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")
_SENT_KWARGS = ("audio", "function_call", "reasoning_content", "refusal", "tool_calls")
"""These are the `additional_kwargs` that go back to the provider."""


def langchain_role(kind: Any) -> str | None:
    """Return the role of a LangChain message with this `type`, or `None` for any other type."""
    if not isinstance(kind, str):
        return None
    # The type of a streamed message is its class's name, such as `AIMessageChunk`.
    return _ROLES.get(kind.removesuffix("MessageChunk").lower())


def is_langchain(message: Object) -> bool:
    """Return whether this is the `model_dump()` of a LangChain message."""
    return "content" in message and langchain_role(message.get("type")) is not None


def is_langchain_wrapper(message: Object) -> bool:
    """Return whether this is LangChain's, but is no message: a stored form or a `RemoveMessage`."""
    stored = "lc" in message or at(message, "data", "additional_kwargs") is not None
    return stored or message.get("type") == "remove"


def as_chat_message(message: Object) -> Object:
    """Return a LangChain message in the shape of OpenAI's chat protocol."""
    chat = {
        "role": string(message.get("role")) or langchain_role(message["type"]),
        "name": message.get("name"),
        "content": message["content"],
    }
    for name in _SENT_KWARGS:
        chat[name] = at(message, "additional_kwargs", name)

    calls = objects(message.get("tool_calls")) + objects(message.get("invalid_tool_calls"))
    if calls:
        # LangChain repeats a parsed call in the provider's own form, but sends it once.
        chat["function_call"] = None
        chat["tool_calls"] = [
            {"function": {"name": call.get("name"), "arguments": call.get("args")}}
            for call in calls
        ]
    if isinstance(message["content"], list):
        blocks = message["content"]
        if calls:
            blocks = [block for block in blocks if at(block, "type") not in _CALL_BLOCKS]
        chat["content"] = [_as_provider_block(block) for block in blocks]
    return chat


def _as_provider_block(block: Any) -> Any:
    """Rewrite the blocks that only LangChain has. The others are a provider's own."""
    match at(block, "type"):
        case "tool_call":
            return {"type": "tool_use", "name": block.get("name"), "input": block.get("args")}
        case "reasoning" if at(block, "extras", "encrypted_content"):
            return {"type": "reasoning", "encrypted_content": block["extras"]["encrypted_content"]}
        case "reasoning" if block.get("reasoning"):
            return {"type": "thinking", "thinking": block["reasoning"]}
        case "reasoning_content":
            return {"type": "thinking", "thinking": at(block, "reasoning_content", "text")}
        case "non_standard":
            return block.get("value")
    return block
