import httpx2
import pytest
from google import genai

ASK = {"model": "gemini-flash", "contents": "Hi"}


@pytest.fixture(params=["aiohttp", "httpx2"])
async def models(request):
    by_aiohttp = request.param == "aiohttp"
    options = {} if by_aiohttp else {"httpx_async_client": httpx2.AsyncClient()}
    client = genai.Client(http_options=options)
    assert client._api_client._use_aiohttp() is by_aiohttp
    async with client.aio:
        yield client.aio.models


def test_plain(check):
    with genai.Client() as client:
        check(client.models.generate_content(**ASK).text, "gemini")


def test_stream(check):
    with genai.Client() as client:
        check("".join(c.text for c in client.models.generate_content_stream(**ASK)), "gemini")


async def test_async(check, models):
    check((await models.generate_content(**ASK)).text, "gemini")


async def test_async_stream(check, models):
    check("".join([c.text async for c in await models.generate_content_stream(**ASK)]), "gemini")
