"""Ollama's own API: chat, generate and embed."""

from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.prompt import Parts, as_messages, system_text
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def parts(body: Object) -> Parts:
    messages = as_messages(body.get("messages") or body.get("prompt") or body.get("input"))
    return Parts(system_text(body.get("system")), messages, objects(body.get("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    reply.start(None, document.get("model"))
    message = document.get("message")
    reply.reasoning(at(message, "thinking") or document.get("thinking"))
    reply.text(at(message, "content") or document.get("response"))
    for call in objects(at(message, "tool_calls")):
        function = call.get("function")
        reply.tool_call(None, call.get("id"), at(function, "name"), at(function, "arguments"))
    reply.finish(document.get("done_reason"))
    # Older servers leave the input count out for a cached prompt, and then there is no usage.
    reply.report(usage_from([document.get("prompt_eval_count")], [document.get("eval_count")]))
