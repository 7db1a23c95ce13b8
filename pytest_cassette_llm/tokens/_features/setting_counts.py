"""Count a request's own framing, and what its settings make the provider add to the prompt."""

from pytest_cassette_llm.tokens._features.base64_text import spell
from pytest_cassette_llm.tokens._features.media_counts import add_media
from pytest_cassette_llm.tokens._features.style import PromptStyle
from pytest_cassette_llm.tokens._features.tally import SERVER_TOOLS, STORED_STATE, Tally
from pytest_cassette_llm.tokens._features.tool_counts import add_format
from pytest_cassette_llm.wire.messages import Block, Media, ServerTool
from pytest_cassette_llm.wire.prompt import Prompt


def tally_settings(prompt: Prompt, has_tools: bool, has_system: bool, style: PromptStyle) -> Tally:
    """Return the tally of all in a request that is not a message, a tool or a system prompt."""
    tally = Tally(style)
    tally.add("request")
    if not has_system:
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
    for batch in options.token_ids:
        for ids in batch:
            tally.add("token id", len(ids) if isinstance(ids, list) else 1)
        tally.marks.append(str(batch))
    if style.edition > 1:
        _add_switches(prompt, has_tools, has_system, tally)
    return tally


def _add_switches(prompt: Prompt, has_tools: bool, has_system: bool, tally: Tally) -> None:
    """Count the settings for which a provider words its own instructions in another way."""
    options = prompt.options
    for switch in options.switches:
        if has_tools or switch not in ("tools off", "one call at a time"):
            tally.add(switch)
    if has_tools and options.formats:
        tally.add("tools with format")
    if has_system and options.formats:
        tally.add("format with system")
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


def _add_unseen(block: Block, tally: Tally) -> None:
    if isinstance(block, Media):
        add_media(block, tally)
    elif isinstance(block, ServerTool):
        if not tally.style.free_search:
            tally.hide(SERVER_TOOLS)
    else:
        tally.hide(STORED_STATE)
