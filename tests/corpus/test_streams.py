"""What we make of a stream is what the provider's SDK makes of the same bytes."""

import json

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
NOWHERE = "http://sdk.test"


class Canned:
    """HTTP clients that answer any request with the bytes of `call`."""

    call = None

    def client(self, library=httpx2):
        return library.Client(transport=self.transport(library))

    def transport(self, library):
        def answer(request):
            response = self.call.response
            return library.Response(200, headers=response.headers, content=response.content)

        return library.MockTransport(answer)


def parsed(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def openai_client(canned):
    return openai.OpenAI(api_key="none", base_url=NOWHERE, http_client=canned.client())


def openai_chat(canned):
    state, named = ChatCompletionStreamState(), set()
    for chunk in openai_client(canned).chat.completions.create(**ASK, stream=True):
        # Some servers repeat a call's id and name, which the SDK would join into a longer name.
        for call in (c for choice in chunk.choices for c in choice.delta.tool_calls or ()):
            if call.id and call.id in named:
                call.function.name = None
            named.add(call.id)
        state.handle_chunk(chunk)
    message = state.current_completion_snapshot.choices[0].message
    calls = [(c.function.name, parsed(c.function.arguments)) for c in message.tool_calls or ()]
    if function := message.function_call:
        calls.append((function.name, parsed(function.arguments)))
    return message.content or message.refusal or "", calls, None


def openai_responses(canned):
    with openai_client(canned).responses.stream(model="m", input="Hi") as stream:
        final = stream.get_final_response()
    calls = [
        (item.name, parsed(item.arguments if item.type == "function_call" else item.input))
        for item in final.output
        if item.type in ("function_call", "custom_tool_call")
    ]
    calls += [
        ("tool_search", item.arguments)
        for item in final.output
        if item.type == "tool_search_call" and item.execution == "client"
    ]
    return final.output_text, calls, (final.usage.input_tokens, final.usage.output_tokens)


def openai_completions(canned):
    chunks = list(openai_client(canned).completions.create(model="m", prompt="Hi", stream=True))
    text = "".join(c.text or "" for chunk in chunks for c in chunk.choices or () if not c.index)
    usage = chunks[-1].usage
    return text, [], (usage.prompt_tokens, usage.completion_tokens) if usage else ()


def claude(canned):
    client = anthropic.Anthropic(api_key="none", base_url=NOWHERE, http_client=canned.client())
    with client.beta.messages.stream(**ASK, max_tokens=9) as stream:
        final = stream.get_final_message()
    text = "".join(block.text for block in final.content if block.type == "text")
    calls = [(block.name, block.input) for block in final.content if block.type == "tool_use"]
    passes = final.usage.iterations or [final.usage]
    sent = sum(
        each.input_tokens
        + (each.cache_read_input_tokens or 0)
        + (each.cache_creation_input_tokens or 0)
        for each in passes
    )
    return text, calls, (sent, sum(each.output_tokens for each in passes))


def gemini(canned):
    if not hasattr(canned, "gemini"):  # it is slow to make
        options = {"base_url": NOWHERE, "httpx_client": canned.client()}
        canned.gemini = genai.Client(api_key="none", http_options=options)
    chunks = list(canned.gemini.models.generate_content_stream(model="m", contents="Hi"))
    calls = [(c.name, c.args or {}) for chunk in chunks for c in chunk.function_calls or ()]
    return "".join(chunk.text or "" for chunk in chunks), calls, None


def cohere(canned):
    sdk = pytest.importorskip("cohere")
    client = sdk.ClientV2(api_key="none", base_url=NOWHERE, httpx_client=canned.client(httpx))
    text, calls, usage = "", [], ()
    for event in client.chat_stream(**ASK):
        if event.type == "content-delta":
            text += event.delta.message.content.text or ""
        elif event.type == "tool-call-start":
            function = event.delta.message.tool_calls.function
            calls.append([function.name, function.arguments or ""])
        elif event.type == "tool-call-delta":
            calls[-1][1] += event.delta.message.tool_calls.function.arguments
        elif event.type == "message-end":
            billed = event.delta.usage.billed_units
            usage = billed.input_tokens, billed.output_tokens
    return text, [(name, parsed(arguments)) for name, arguments in calls], usage


def ollama(canned):
    client = pytest.importorskip("ollama").Client(NOWHERE, transport=canned.transport(httpx))
    if canned.call.request.url.endswith("/chat"):
        chunks = list(client.chat(**ASK, stream=True))
        text = "".join(chunk.message.content or "" for chunk in chunks)
        tools = [call.function for chunk in chunks for call in chunk.message.tool_calls or ()]
    else:
        chunks = list(client.generate("m", "Hi", stream=True))
        text, tools = "".join(chunk.response for chunk in chunks), []
    last = chunks[-1]
    usage = () if last.eval_count is None else (last.prompt_eval_count or 0, last.eval_count)
    return text, [(tool.name, tool.arguments) for tool in tools], usage


def bedrock(canned):
    (buffer := pytest.importorskip("botocore.eventstream").EventStreamBuffer()).add_data(
        canned.call.response.content
    )
    text, calls, usage = "", {}, ()
    for message in buffer:
        event = json.loads(message.payload)
        index, delta = event.get("contentBlockIndex"), event.get("delta", {})
        text += delta.get("text", "")
        if (use := event.get("start", {}).get("toolUse")) and use.get("type") != "server_tool_use":
            calls[index] = [use["name"], ""]
        elif "toolUse" in delta and index in calls:
            calls[index][1] += delta["toolUse"]["input"]
        elif counts := event.get("usage"):
            usage = counts["totalTokens"] - counts["outputTokens"], counts["outputTokens"]
    return text, [(name, parsed(arguments)) for name, arguments in calls.values()], usage


# Each gives text, tool calls and usage: `()` for none reported, `None` where it isn't compared.
SDKS = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "openai-completions": openai_completions,
    "anthropic": claude,
    "gemini": gemini,
    "cohere": cohere,
    "ollama": ollama,
    "bedrock-converse": bedrock,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("protocol", SDKS)
def test_a_stream_means_what_it_means_to_the_sdk(rows, protocol):
    streams = [
        row
        for row in rows
        if row.call.protocol == protocol and row.call.frames and row.call.events[-1].type == "end"
    ]
    canned, ours, theirs, refused = Canned(), {}, {}, {}
    for row in streams:
        canned.call = call = row.call
        try:
            theirs[row.name] = *_, counts = SDKS[protocol](canned)
        except Exception as error:  # other providers' dialects, and recordings older than the SDK
            refused[row.name] = repr(error)
            continue
        usage = (call.usage.input_tokens, call.usage.output_tokens) if call.usage else ()
        calls = [(each.name, each.arguments) for each in call.tool_calls]
        ours[row.name] = call.text, calls, None if counts is None else usage
    print(f"{protocol}: {len(theirs)} of {len(streams)} compared")
    assert len(theirs) > 0.9 * len(streams), refused
    assert ours == theirs
