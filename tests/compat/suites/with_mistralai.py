import pytest
from mistralai.client import Mistral


@pytest.fixture
def chat(url):
    with Mistral(server_url=url) as client:
        yield client.chat


def test_plain(check, chat, ask):
    check(chat.complete(**ask).choices[0].message.content)


def test_stream(check, chat, ask):
    check("".join(c.delta.content or "" for e in chat.stream(**ask) for c in e.data.choices))


async def test_async(check, chat, ask):
    check((await chat.complete_async(**ask)).choices[0].message.content)


async def test_async_stream(check, chat, ask):
    events = await chat.stream_async(**ask)
    check("".join([c.delta.content or "" async for e in events for c in e.data.choices]))
