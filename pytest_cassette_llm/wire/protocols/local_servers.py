"""The APIs that Ollama and llama.cpp's server have beside OpenAI's."""

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def _ollama_sections(body: Body) -> Sections:
    # Chat sends `messages`, generate sends `prompt`, and embed sends `input`.
    filled = [name for name in ("messages", "prompt", "input") if body.get(name)]
    field = filled[0] if filled else "messages"
    history = read_inputs(body.one_or_many(field))
    system = system_text(body.get("system"))
    return Sections(field, history, system, read_tools(body.items("tools")))


def _read_ollama(document: Object, reply: ReplyBuilder) -> None:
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


OLLAMA = Protocol(
    name="ollama",
    # Many apps have an `/api/chat` of their own, so none of these paths is unmistakable.
    path=r"/api/(chat|generate|embed|embeddings)",
    embedding_path=r"/api/(embed|embeddings)",
    sections=_ollama_sections,
    read=_read_ollama,
    last_frame=rb'"done": ?true',
    usage_frame=rb"eval_count",
)


def _llama_cpp_sections(body: Body) -> Sections:
    return Sections("prompt", read_inputs(body.one_or_many("prompt")))


def _read_llama_cpp(document: Object, reply: ReplyBuilder) -> None:
    if document.get("index"):  # the answer to a further prompt of the same request
        return
    reply.start(None, document.get("model"))
    reply.text(document.get("content"))
    # Earlier frames have running counts, which would understate a stream that was closed early.
    if document.get("stop") is True:
        reply.finish(document.get("stop_type"))
        usage = usage_from(
            [document.get("tokens_evaluated")],
            [document.get("tokens_predicted")],
            # `tokens_cached` is the size of the cache afterwards, and not what was read from it.
            cache_read=at(document, "timings", "cache_n"),
        )
        reply.report(Charge(usage))


_LAST_FRAME = rb'"stop": ?true'

LLAMA_CPP = Protocol(
    name="llama-cpp",
    # It must be the whole path, since other providers have unrelated APIs that end in this word.
    path=r"^/completion",
    # The server has one model loaded, so a request seldom has a "model" field to know it by.
    unmistakable_path=r"^/completion/?$",
    sections=_llama_cpp_sections,
    read=_read_llama_cpp,
    last_frame=_LAST_FRAME,
    usage_frame=_LAST_FRAME,
)
