"""Count the features of a message, of a system prompt and of a request's settings."""

from collections.abc import Iterable
from typing import Any

from pytest_cassette_llm.tokens._media import add_media
from pytest_cassette_llm.tokens._tally import (
    PLAIN_STYLE,
    SEALED,
    SERVER_TOOLS,
    STORED_STATE,
    SUMMARY,
    TAGGED_THINKING,
    THINKING,
    UNKNOWN,
    PromptStyle,
    Tally,
    identify,
    spell,
)
from pytest_cassette_llm.tokens._tools import add_format, add_tool, as_json
from pytest_cassette_llm.wire import messages
from pytest_cassette_llm.wire.known_fields import is_known_endpoint
from pytest_cassette_llm.wire.messages import Block, Media, Message, ServerTool
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.prompt_options import chosen_tool

# Encrypted thinking has about this many characters even when there is no thinking in it.
_SEALED_ENVELOPE = 800
_SIGNATURE_ENVELOPE = 100


def tally_system(system: str, style: PromptStyle = PLAIN_STYLE) -> Tally:
    """Return the tally of a system prompt that the protocol keeps apart from the messages."""
    tally = Tally(style)
    tally.add("system message")
    tally.add_text(system)
    return tally


def tally_message(message: Message, style: PromptStyle = PLAIN_STYLE) -> Tally:
    """Return the tally of one item of a history."""
    tally = Tally(style)
    tally.marks.append(message.role or "user")
    if message.form == "item":
        # A block that stands alone has no framing but its own.
        _add_blocks(message.content, tally)
        return tally

    if message.form == "message" and style.raw:
        tally.add("raw input")
    elif message.form == "message":
        tally.add("system message" if message.is_system else "message")
        if message.speaker:
            tally.add("speaker name")
            tally.add_text(message.speaker)
        _add_framing(message, tally)
    _add_blocks(message.content, tally)
    if message.role == "assistant":
        _move_tagged_thinking(tally)
    _add_extras(message.extras, tally)
    if style.signatures == "kept by the host":
        # The host may put the thinking that led to a call back in, whatever the request holds.
        if "tool call" in tally.features:
            tally.add_unsized(STORED_STATE)
    elif message.sealed_details:
        _add_sealed(len(message.sealed_details) - _SEALED_ENVELOPE, tally)

    # OpenAI wraps several calls in one message in a call of its own.
    calls = tally.features.get("tool call", 0)
    if calls > 1:
        tally.add("parallel calls")
        tally.add("parallel call", calls)
    return tally


def _add_framing(message: Message, tally: Tally) -> None:
    """Count what makes the framing of one message differ from that of another."""
    if message.is_answer:
        tally.add("answer")
    if len(message.content) > 1:
        texts = sum(isinstance(block, messages.Text) for block in message.content)
        if texts > 1:
            tally.add("further text block", texts - 1)


def _move_tagged_thinking(tally: Tally) -> None:
    """Count thinking between `<think>` tags apart, since an open model's template may cut it."""
    if tally.texts and tally.texts[0].startswith("<think>"):
        thinking, tag, answer = tally.texts[0].rpartition("</think>")
        tally.texts[0] = answer
        tally.add_text(thinking + tag, kind=TAGGED_THINKING)


def _add_extras(extras: Iterable[Block], tally: Tally) -> None:
    has_thinking = False
    for block in extras:
        if not isinstance(block, messages.Thinking):
            _add_block(block, tally)
        elif block.kind == "tool_plan":
            # Cohere shows the model its plans in every later turn.
            tally.add_text(*block.texts)
        elif not has_thinking:
            # A gateway may repeat the thinking in several fields, and the model reads it once.
            _add_block(block, tally)
            has_thinking = True


def _add_blocks(blocks: Iterable[Block], tally: Tally) -> None:
    for block in blocks:
        _add_block(block, tally)


def _add_block(block: Block, tally: Tally) -> None:
    match block:
        case messages.Text():
            tally.add_text(block.text)
        case messages.ToolUse():
            tally.add("tool call")
            tally.add_text(block.name, kind="call name text")
            _add_call_arguments(block, tally)
        case messages.ToolResult():
            tally.add("tool result")
            if block.structured:
                tally.add_text(block.name)
                _add_arguments(block.value, tally)
            _add_blocks(block.content, tally)
        case messages.Thinking():
            tally.add_text(*block.texts, kind=THINKING)
            if block.sealed is not None:
                _add_sealed(len(block.sealed) - _SEALED_ENVELOPE, tally)
            elif block.signature and block.texts:
                # The text is a better guess at the whole thinking than the signature's length is.
                tally.marks.append(SUMMARY)
            elif block.signature:
                _add_sealed(len(block.signature) - _SIGNATURE_ENVELOPE, tally)
            if block.stored:
                tally.add_unsized(STORED_STATE, block.id)
        case messages.Signature():
            _add_signature(block, tally)
        case messages.Json():
            tally.add_text(spell(block.value, tally))
        case messages.Document(cited=True):
            # The provider cuts it into passages, and adds instructions on citing them.
            tally.add_unsized(SERVER_TOOLS, identify(block.source))
        case messages.Document():
            tally.add("document")
            tally.add_text(spell(block.text, tally), block.title, block.context)
        case messages.Media():
            add_media(block, tally)
        case messages.ServerTool():
            tally.add_unsized(SERVER_TOOLS, block.kind)
        case messages.StoredState():
            tally.add_unsized(STORED_STATE, block.id)
            tally.restarts = block.replaces_history
        case messages.AddedTools():
            tally.add("added tools")
            for tool in block.tools:
                add_tool(tool, tally)
        case messages.LoadedTool():
            tally.add("loaded tool")
            tally.loaded_tools += (block.name,)
        case messages.Other():
            tally.add_text(*block.texts)
            _add_blocks(block.content, tally)
            if not (block.texts or block.content):
                tally.add_unsized(f"{UNKNOWN}block {block.kind:.80}")


def _add_call_arguments(block: messages.ToolUse, tally: Tally) -> None:
    arguments = block.parsed_arguments or block.arguments
    if tally.style.arguments == "json" and isinstance(arguments, dict):
        tally.add("argument", len(arguments))
        tally.add_text(as_json(arguments, "compact json", tally))
    else:
        _add_arguments(arguments, tally)


def _add_arguments(arguments: Any, tally: Tally) -> None:
    """Count names and values without their JSON, since each provider writes them its own way."""
    if isinstance(arguments, dict):
        for name, value in arguments.items():
            tally.add("argument")
            tally.add_text(str(name), spell(value, tally))
    elif isinstance(arguments, str) and arguments != "{}":
        tally.add_text(arguments)


def _add_signature(block: messages.Signature, tally: Tally) -> None:
    # Gemini's signatures have two formats. The one that starts with `E` is billed as the thinking
    # in it, and the other only where the style says so. Neither is when it signs plain text.
    if not (block.signature.startswith("E") or tally.style.signatures == "billed"):
        tally.add("unbilled signature")
    elif block.kind != "text":
        _add_sealed(len(block.signature) - _SIGNATURE_ENVELOPE, tally)


def _add_sealed(characters: int, tally: Tally) -> None:
    """Count encrypted thinking in hundreds of characters, as its length shows what is inside."""
    # Even one that was redacted to a stub counts a little. That tells the engine to use the
    # reasoning tokens that its reply reported.
    tally.add(SEALED, max(characters, 1) / 100)


def tally_settings(prompt: Prompt, has_tools: bool, has_system: bool, style: PromptStyle) -> Tally:
    """Return the tally of all in a request that is not a message, a tool or a system prompt."""
    tally = Tally(style)
    tally.add("raw request" if style.raw else "request")
    if not (has_system or style.raw):
        # Some templates put in a system prompt of their own when there is none.
        tally.add("no system")
    if has_tools:
        _add_tool_preamble(prompt, has_system, tally)

    options = prompt.options
    for block in options.unseen:
        _add_unseen(block, tally)
    for output_format in options.formats:
        add_format(output_format, tally)
    for mode in options.thinking:
        tally.add("adaptive thinking" if mode == "adaptive" else "thinking on")
    for attachment in options.attachments:
        tally.add_text(spell(attachment, tally))
        if isinstance(attachment, list):
            tally.add("attachment", len(attachment))
    for batch in options.token_ids:
        for ids in batch:
            tally.add("token id", len(ids) if isinstance(ids, list) else 1)
        tally.marks.append(str(batch))
    _add_switches(prompt, has_tools, has_system, tally)
    _add_unknown(prompt, tally)
    return tally


def _add_unknown(prompt: Prompt, tally: Tally) -> None:
    for field in prompt.unknown_fields:
        tally.add(f"field {field}")
        if field not in tally.style.fields:
            tally.add_unsized(f"{UNKNOWN}field {field:.80}")
    if prompt.path and not is_known_endpoint(prompt.path):
        tally.add_unsized(f"{UNKNOWN}endpoint {prompt.path[-80:]}")


def _add_switches(prompt: Prompt, has_tools: bool, has_system: bool, tally: Tally) -> None:
    """Count the settings for which a provider words its own instructions in another way."""
    options = prompt.options
    for switch in options.switches:
        if switch in ("keeps thinking", "drops thinking"):
            continue  # they change the rates, and cost nothing themselves
        if has_tools or switch not in ("tools off", "one call at a time"):
            tally.add(switch)
    if "tools off" in options.switches and prompt.definitions and not has_tools:
        # The host leaves the tools out, but may say something in their place.
        tally.add("hidden tools")
    if has_tools and options.formats:
        tally.add("tools with format")
    if has_system and options.formats:
        tally.add("format with system")
    if prompt.path.rstrip("/").endswith("/compact"):
        tally.add("compaction request")
    if options.attachments:
        tally.add("attachments")
    if prompt.history and prompt.history[0].is_answer:
        # Claude's conversations must start with the user, so a message is put in for them.
        tally.add("opening answer")
    if prompt.history and prompt.history[-1].is_answer:
        # The model goes on with that message, so no new one is opened for it.
        tally.add("begun answer")


def _add_tool_preamble(prompt: Prompt, has_system: bool, tally: Tally) -> None:
    """Count the instructions on using tools, which the provider words to suit the settings."""
    tally.add("tools")
    if has_system:
        # The preamble then shares the system prompt's framing.
        tally.add("tools with system")
    if any(tool.deferred for tool in prompt.definitions):
        tally.add("deferred tools")
    if prompt.options.tool_choice is not None:
        tally.add("forced tool")
    if prompt.options.tool_choice == "named":
        tally.add("named tool")
        # The provider may begin the answer with the call of that tool.
        tally.add_text(chosen_tool(prompt.parts), kind="chosen name text")


def _add_unseen(block: Block, tally: Tally) -> None:
    if isinstance(block, Media):
        add_media(block, tally)
    elif isinstance(block, ServerTool):
        if not tally.style.free_search:
            tally.add_unsized(SERVER_TOOLS)
    else:
        tally.add_unsized(STORED_STATE)
