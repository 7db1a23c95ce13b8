"""The real SDKs record against loopback, and replay with the server stopped and no key."""

import pytest

CALLS = {
    "openai-chat": """
        reply = WAIT openai.CLIENT().chat.completions.create(**body("Hi"))
        text = reply.choices[0].message.content
    """,
    "openai-chat stream": """
        stream = WAIT openai.CLIENT().chat.completions.create(
            **body("Hi"), stream=True, stream_options={"include_usage": True})
        text = "".join([c.choices[0].delta.content or "" EACH c in stream if c.choices])
    """,
    "openai-responses": """
        text = (WAIT openai.CLIENT().responses.create(model="m", input="Hi")).output_text
    """,
    "openai-responses stream": """
        stream = WAIT openai.CLIENT().responses.create(model="m", input="Hi", stream=True)
        text = "".join([e.delta EACH e in stream if e.type == "response.output_text.delta"])
    """,
    "anthropic": """
        reply = WAIT anthropic.CLIENT().messages.create(**body("Hi"), max_tokens=9)
        text = reply.content[0].text
    """,
    "anthropic stream": """
        WITH anthropic.CLIENT().messages.stream(**body("Hi"), max_tokens=9) as stream:
            text = "".join([piece EACH piece in stream.text_stream])
    """,
    "gemini": """
        WITH genai.Client()AIO as client:
            text = (WAIT client.models.generate_content(model="m", contents="Hi")).text
    """,
    "gemini stream": """
        WITH genai.Client()AIO as client:
            stream = WAIT client.models.generate_content_stream(model="m", contents="Hi")
            text = "".join([piece.text EACH piece in stream])
    """,
}
TEST = """
    import asyncio, anthropic, openai
    from google import genai

    async def call():
        {}
        return text

    def test_it(llm_cassette):
        assert asyncio.run(call()) == "Answer 1 to: Hi"
        [made] = llm_cassette.calls
        assert (made.protocol, made.text) == ({!r}, "Answer 1 to: Hi")
        assert (made.usage.input_tokens, made.usage.output_tokens) == (31, 7)
        assert made.finish_reason
        assert [event.type for event in made.events if event.type != "text"] == ["start", "end"]
"""


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("name", CALLS)
def test_an_sdk_records_and_replays(project, name, asynchronous):
    code = CALLS[name].strip()
    for word, sync, other in [
        ("openai.CLIENT", "openai.OpenAI", "openai.AsyncOpenAI"),
        ("anthropic.CLIENT", "anthropic.Anthropic", "anthropic.AsyncAnthropic"),
        ("WAIT ", "", "await "),
        ("EACH", "for", "async for"),
        ("WITH", "with", "async with"),
        ("AIO", "", ".aio"),
    ]:
        code = code.replace(word, other if asynchronous else sync)
    project.tests(TEST.format(code, name.split()[0]))
    result = project.round_trip(passed=1)
    result.stdout.fnmatch_lines(["*1 call* replayed; 31 tokens in, 7 out"])
    assert len(project.server.seen) == len(project.stored()) == 1
