"""This module reads Ollama's own API: chat, generate and embed."""

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    # Chat sends `messages`, generate sends `prompt`, and embed sends `input`.
    filled = [name for name in ("messages", "prompt", "input") if body.get(name)]
    field = filled[0] if filled else "messages"
    history = read_inputs(body.one_or_many(field))
    system = system_text(body.get("system"))
    return Sections(field, history, system, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(None, document.get("model"))
    message = document.get("message")
    reply.reasoning(at(message, "thinking") or document.get("thinking"))
    reply.text(at(message, "content") or document.get("response"))
    for call in objects(at(message, "tool_calls")):
        function = call.get("function")
        reply.tool_call(None, call.get("id"), at(function, "name"), at(function, "arguments"))
    reply.finish(document.get("done_reason"))
    # Older servers leave the input count out for a cached prompt, and give only the output's.
    usage = usage_from([document.get("prompt_eval_count")], [document.get("eval_count")])
    reply.report(Charge(usage))


PROTOCOL = Protocol(
    name="ollama",
    # Many apps have an `/api/chat` of their own, so none of these paths is unmistakable.
    path=r"/api/(chat|generate|embed|embeddings)",
    embedding_path=r"/api/(embed|embeddings)",
    sections=sections,
    read=read,
    last_frame=rb'"done": ?true',
    usage_frame=rb"eval_count",
)
