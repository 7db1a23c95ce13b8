import openai
import pytest

STREAM = {"stream": True, "stream_options": {"include_usage": True}}
AZURE = {"api_version": "2024-10-21"}


@pytest.fixture(params=["openai", "azure"])
def client(request, url):
    azure = request.param == "azure"
    with openai.AzureOpenAI(azure_endpoint=url, **AZURE) if azure else openai.OpenAI() as client:
        yield client


@pytest.fixture(params=["openai", "azure", "aiohttp"])
async def async_client(request, url):
    if request.param == "azure":
        client = openai.AsyncAzureOpenAI(azure_endpoint=url, **AZURE)
    else:
        over = openai.DefaultAioHttpClient() if request.param == "aiohttp" else None
        client = openai.AsyncOpenAI(http_client=over)
    async with client:
        yield client


def test_chat(check, client, ask):
    check(client.chat.completions.create(**ask).choices[0].message.content)


def test_chat_stream(check, client, ask):
    chunks = client.chat.completions.create(**ask, **STREAM)
    check("".join(c.choices[0].delta.content or "" for c in chunks if c.choices))


async def test_async_chat(check, async_client, ask):
    check((await async_client.chat.completions.create(**ask)).choices[0].message.content)


async def test_async_chat_stream(check, async_client, ask):
    chunks = await async_client.chat.completions.create(**ask, **STREAM)
    check("".join([c.choices[0].delta.content or "" async for c in chunks if c.choices]))


def test_responses(check, client):
    check(client.responses.create(model="m", input="Hi").output_text, "openai-responses")


def test_responses_stream(check, client):
    with client.responses.stream(model="m", input="Hi") as stream:
        check(stream.get_final_response().output_text, "openai-responses")


async def test_async_responses(check, async_client):
    reply = await async_client.responses.create(model="m", input="Hi")
    check(reply.output_text, "openai-responses")


async def test_async_responses_stream(check, async_client):
    async with async_client.responses.stream(model="m", input="Hi") as stream:
        check((await stream.get_final_response()).output_text, "openai-responses")
