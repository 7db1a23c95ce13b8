"""Gemini, on Google AI or Vertex: generateContent, embeddings, Interactions and Live."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm.wire.bill import Charge, paths, terms_of, with_unread
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects, one_or_many, string
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import ANSWER, Place, Protocol, SocketProtocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_PROVIDER_PARTS = frozenset(("executableCode", "codeExecutionResult", "toolCall", "toolResponse"))
_PATH_STEP = re.compile(r"""\[(\d{1,9})\]|\[["'](.*?)["']\]|\.([^.\[]+)""")
_KNOWN = paths(
    "promptTokenCount toolUsePromptTokenCount cachedContentTokenCount totalTokenCount",
    "candidatesTokenCount responseTokenCount thoughtsTokenCount trafficType serviceTier",
    "promptTokensDetails toolUsePromptTokensDetails cacheTokensDetails",
    "candidatesTokensDetails responseTokensDetails",
)
_KNOWN_IN_AN_INTERACTION = paths(
    "total_tokens total_input_tokens total_tool_use_tokens total_cached_tokens",
    "total_output_tokens total_thought_tokens grounding_tool_count",
    "input_tokens_by_modality tool_use_tokens_by_modality cached_tokens_by_modality",
    "output_tokens_by_modality initial_input_tokens",
)
_OPEN_CALL = "open call"


def sections(body: Body) -> Sections:
    instruction = body.get("systemInstruction") or body.get("system_instruction")
    system = system_text(one_or_many(at(instruction, "parts")))
    history = read_messages(body.one_or_many("contents"))
    return Sections("contents", history, system, read_tools(body.one_or_many("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    reply.start(document.get("responseId"), document.get("modelVersion"))
    if isinstance(document.get("usageMetadata"), dict):
        _usage(document["usageMetadata"], reply)
    if reply.tokens_only:
        return
    reply.finish(at(document, "promptFeedback", "blockReason"))
    for candidate in objects(document.get("candidates")):
        if candidate.get("index"):
            continue
        reply.finish(candidate.get("finishReason"))
        for part in objects(at(candidate, "content", "parts")):
            if part.get("thought"):
                reply.reasoning(part.get("text"))
            else:
                reply.text(part.get("text"))
            if isinstance(part.get("functionCall"), dict):
                _function_call(part["functionCall"], reply)
            elif not _PROVIDER_PARTS.isdisjoint(part):
                reply.provider_block(None, part)
        if "groundingMetadata" in candidate:
            _grounding(candidate["groundingMetadata"], reply)


def _function_call(call: Object, reply: ReplyBuilder) -> None:
    """Add a call. One with streamed arguments is held back until its last part has come."""
    if string(call.get("name")):
        end_call(reply)
        arguments = call.get("args")
        reply.notes[_OPEN_CALL] = {"id": call.get("id"), "name": call["name"], "args": arguments}
    begun = reply.notes.get(_OPEN_CALL)
    if begun is None:
        return
    for piece in objects(call.get("partialArgs")):
        _add_argument(begun, piece)
    if not call.get("willContinue"):
        end_call(reply)


def end_call(reply: ReplyBuilder) -> None:
    """Add the call that is held back, if there is one."""
    call = reply.notes.pop(_OPEN_CALL, None)
    if call:
        reply.tool_call(None, call["id"], call["name"], call["args"])


def _add_argument(call: Object, piece: Object) -> None:
    """Put a streamed value at its JSON path in the arguments. A string may come in pieces."""
    steps = _PATH_STEP.findall(string(piece.get("jsonPath")) or "")
    if not steps or len(steps) > _limits.NESTING:
        return
    holder: Any = call
    key: Any = "args"
    for index, quoted, name in steps:
        container = list if index else dict
        if not isinstance(holder[key], container):
            holder[key] = container()
        holder = holder[key]
        if index:
            key = min(int(index), len(holder))
            if key == len(holder):
                holder.append(None)
        else:
            key = quoted or name
            holder.setdefault(key, None)
    if isinstance(piece.get("stringValue"), str):
        holder[key] = (string(holder[key]) or "") + piece["stringValue"]
    elif piece.keys() & {"numberValue", "boolValue"}:
        holder[key] = piece.get("numberValue", piece.get("boolValue"))


def _grounding(metadata: Any, reply: ReplyBuilder) -> None:
    queries = at(metadata, "webSearchQueries")
    if queries and isinstance(queries, list):
        reply.provider_block("search", {"type": "google_search_call", "queries": queries})
        reply.extra_units["web_searches"] = billed_searches(len(queries), reply.model)
    if any("maps" in chunk for chunk in objects(at(metadata, "groundingChunks"))):
        reply.extra_units["map_searches"] = 1


def billed_searches(queries: int, model: str | None) -> int:
    """Return the searches to pay for. Before Gemini 3, a prompt's queries count as one."""
    if re.search(r"gemini-[12]\.", model or ""):
        return min(queries, 1)
    return queries


def _usage(fields: Object, reply: ReplyBuilder) -> None:
    thoughts = fields.get("thoughtsTokenCount")
    inputs = [fields.get("promptTokenCount"), fields.get("toolUsePromptTokenCount")]
    outputs = [fields.get("candidatesTokenCount"), thoughts]
    if inputs[0] is None:
        # A prompt that is only a file's address has its count in the total alone.
        listed = sum(count(tokens) or 0 for tokens in inputs + outputs)
        inputs[0] = (count(fields.get("totalTokenCount")) or 0) - listed
    cached = fields.get("cachedContentTokenCount")
    usage = usage_from(inputs, outputs, cache_read=cached, reasoning=thoughts)
    if usage is None:
        return
    reply.prompt_modalities = by_modality(fields.get("promptTokensDetails"))
    units = modality_units(
        reply.prompt_modalities,
        by_modality(fields.get("cacheTokensDetails")),
        by_modality(fields.get("candidatesTokensDetails")),
    )
    # Vertex says `ON_DEMAND_FLEX` where Google AI says `flex`.
    tier = string(fields.get("serviceTier") or fields.get("trafficType")) or ""
    tier = tier.removeprefix("ON_DEMAND_")
    if tier.endswith("UNSPECIFIED"):
        tier = ""
    reply.report(with_unread(Charge(usage, units, terms_of(service_tier=tier)), fields, _KNOWN))


def by_modality(details: Any) -> dict[str, int]:
    """Return the tokens in a list of Gemini's details, under `text`, `audio` and so on."""
    shares: dict[str, int] = {}
    for detail in objects(details):
        modality = str(detail.get("modality")).lower()
        tokens = count(detail.get("tokenCount") or detail.get("tokens")) or 0
        shares[modality] = shares.get(modality, 0) + tokens
    return shares


def modality_units(
    inputs: Mapping[str, int], cached: Mapping[str, int], outputs: Mapping[str, int]
) -> dict[str, float]:
    """Return the shares of a call's tokens that may have a rate of their own."""
    units: dict[str, float] = {}
    for modality in ("audio", "image", "video"):
        if inputs.get(modality):
            units[f"input_{modality}_tokens"] = inputs[modality]
            units[f"cache_{modality}_read_tokens"] = cached.get(modality, 0)
        if outputs.get(modality):
            units[f"output_{modality}_tokens"] = outputs[modality]
    return units


PROTOCOL = Protocol(
    name="gemini",
    path=r":(generateContent|streamGenerateContent)",
    stream_path=":streamGenerateContent",
    unmistakable_path=r":(stream)?[gG]enerateContent$|:(countTokens|embedContent)$|^/+ws/google\.",
    model_in_path=r"/models/([^/:]+):",
    sections=sections,
    read=read,
    end=end_call,
)


def _read_embeddings(document: Object, reply: ReplyBuilder) -> None:
    fields = document.get("usageMetadata")
    counts = [at(fields, "promptTokenCount") or at(fields, "totalTokenCount")]
    for prediction in objects(document.get("predictions")):
        counts.append(at(prediction, "embeddings", "statistics", "token_count"))
    details = at(fields, "promptTokensDetails") or at(fields, "promptTokenDetails")
    reply.report(Charge(usage_from(counts, []), modality_units(by_modality(details), {}, {})))


_EMBEDDINGS_PATH = r":(embedContent|batchEmbedContents)|/publishers/google/models/[^/]+:predict"

EMBEDDINGS = Protocol(
    name="gemini-embeddings",
    path=_EMBEDDINGS_PATH,
    embedding_path=_EMBEDDINGS_PATH,
    read=_read_embeddings,
)


_UNFINISHED = ("queued", "in_progress")


def _read_interaction(document: Object, reply: ReplyBuilder) -> None:
    index, delta = document.get("index"), document.get("delta")
    # Earlier versions of the API say `content` and `outputs` where later ones say `step`.
    match document.get("event_type"):
        case None:
            _interaction(document, reply)
            for step in objects(document.get("steps") or document.get("outputs")):
                _step(None, step, reply)
        case "step.start":
            _step(index, document.get("step"), reply)
        case "step.delta" if at(delta, "type") == "arguments_delta":
            reply.tool_arguments(index, at(delta, "arguments"))
        case "step.delta" | "content.delta":
            _step(index, delta, reply)
        case _:
            _interaction(document.get("interaction"), reply)


def _step(key: Any, step: Any, reply: ReplyBuilder) -> None:
    kind = string(at(step, "type")) or ""
    if kind == "text":
        reply.text(step.get("text"))
    elif kind == "model_output":
        reply.fail(step.get("error"))
        for part in objects(step.get("content")):
            reply.text(part.get("text"))
    elif kind in ("thought", "thought_summary"):
        for part in one_or_many(step.get("summary") or step.get("content")):
            reply.reasoning(part.get("text"))
    elif kind == "function_call":
        reply.tool_call(key, step.get("id"), step.get("name"), step.get("arguments") or None)
    elif kind.endswith(("_call", "_result")) and kind != "function_result":
        reply.provider_block(key, step)


def _interaction(interaction: Any, reply: ReplyBuilder) -> None:
    reply.start(at(interaction, "id"), at(interaction, "model"))
    for error in objects(at(interaction, "errors")):
        reply.fail(error)
    if not isinstance(interaction, dict) or interaction.get("status") in _UNFINISHED:
        return
    reply.finish(interaction.get("status"))
    fields = interaction.get("usage")
    thoughts = at(fields, "total_thought_tokens")
    usage = usage_from(
        [at(fields, "total_input_tokens"), at(fields, "total_tool_use_tokens")],
        [at(fields, "total_output_tokens"), thoughts],
        cache_read=at(fields, "total_cached_tokens"),
        reasoning=thoughts,
    )
    units = modality_units(
        by_modality(at(fields, "input_tokens_by_modality")),
        by_modality(at(fields, "cached_tokens_by_modality")),
        by_modality(at(fields, "output_tokens_by_modality")),
    )
    for tool in objects(at(fields, "grounding_tool_count")):
        uses = count(tool.get("count")) or 0
        if uses and tool.get("type") == "google_search":
            units["web_searches"] = billed_searches(uses, reply.model)
        elif uses:
            units["other_searches"] = uses
    charge = Charge(usage, units, terms_of(service_tier=interaction.get("service_tier")))
    reply.report(with_unread(charge, fields, _KNOWN_IN_AN_INTERACTION))


INTERACTIONS = Protocol(
    name="gemini-interactions",
    path=r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions",
    required_fields=("model", "agent"),
    poll_path=r"/v1\w*(?:/projects/[^/]+/locations/[^/]+)?/interactions/([^/]+)(?:/cancel)?",
    read=_read_interaction,
)


_FROM_THE_MODEL = ("modelTurn", "outputTranscription")


def _read_live(message: Object, reply: ReplyBuilder) -> None:
    """Add a message to `reply`, by giving it the shape of a frame of generateContent."""
    content = message.get("serverContent")
    parts = list(objects(at(content, "modelTurn", "parts")))
    parts.append({"text": at(content, "outputTranscription", "text")})
    parts += [{"functionCall": call} for call in objects(at(message, "toolCall", "functionCalls"))]
    candidate: Object = {"content": {"parts": parts}}
    if at(content, "groundingMetadata"):
        candidate["groundingMetadata"] = at(content, "groundingMetadata")
    frame: Object = {"candidates": [candidate]}
    usage = message.get("usageMetadata")
    if isinstance(usage, dict):
        # Vertex has the names of generateContent here, and Google AI has names of its own.
        frame["usageMetadata"] = {
            "candidatesTokenCount": usage.get("responseTokenCount"),
            "candidatesTokensDetails": usage.get("responseTokensDetails"),
            **usage,
        }
    read(frame, reply)
    if at(content, "interrupted"):
        reply.notes["ending"] = "interrupted"
    if at(content, "turnComplete"):
        reply.finish(at(content, "turnCompleteReason") or reply.notes.get("ending", "turnComplete"))


def _place(message: Object) -> Place | None:
    content = message.get("serverContent")
    has_usage = bool(message.get("usageMetadata"))
    if at(content, "turnComplete"):
        return Place(is_last=True, may_begin=has_usage)
    if "toolCall" in message or any(at(content, name) for name in _FROM_THE_MODEL):
        return Place()
    if has_usage:
        return Place(may_trail=True)
    return Place(may_begin=False) if content else None


def _asks(message: Object) -> bool:
    # The API takes either spelling, and its SDK mixes them.
    content = message.get("clientContent") or message.get("client_content")
    return bool(at(content, "turnComplete") or at(content, "turn_complete"))


def _models(message: Object) -> dict[str, str | None]:
    name = string(at(message, "setup", "model")) or ""
    return {ANSWER: name.rpartition("models/")[2]}


LIVE = SocketProtocol(
    name="gemini-live",
    path=r"[./]BidiGenerateContent(Constrained)?",
    read=_read_live,
    end=end_call,
    place=_place,
    asks=_asks,
    models=_models,
)
