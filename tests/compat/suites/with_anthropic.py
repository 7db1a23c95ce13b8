import anthropic
import pytest


@pytest.fixture(params=["Anthropic", "AnthropicBedrock", "AnthropicVertex"])
def make(request, url):
    options = {
        "Anthropic": {},
        "AnthropicBedrock": {"aws_region": "us-east-1"},
        "AnthropicVertex": {"region": "global", "project_id": "p", "access_token": "none"},
    }[request.param]
    return lambda prefix="": getattr(anthropic, prefix + request.param)(base_url=url, **options)


@pytest.fixture
def ask(ask):
    return {**ask, "model": "anthropic.claude", "max_tokens": 9}


def test_plain(check, make, ask):
    check(make().messages.create(**ask).content[0].text, "anthropic")


def test_stream(check, make, ask):
    with make().messages.stream(**ask) as stream:
        check(stream.get_final_text(), "anthropic")


async def test_async(check, make, ask):
    async with make("Async") as client:
        check((await client.messages.create(**ask)).content[0].text, "anthropic")


async def test_async_stream(check, make, ask):
    async with make("Async") as client, client.messages.stream(**ask) as stream:
        check(await stream.get_final_text(), "anthropic")
