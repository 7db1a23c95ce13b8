"""Apps that talk to a `SocketServer` through the real SDKs. Each returns the events it got."""

import asyncio
import ssl

import httpx
import openai
import websockets.sync.client  # noqa: F401 (pytester would forget it, if a run imported it first)
from google import genai

KEY = "made-up-Key-0123456789"
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # They are slow to load.
_LAST = ("response.done", "response.completed")


def openai_client(address, *, sync=True):
    options = {"api_key": KEY, "websocket_base_url": f"ws://{address}/v1"}
    if sync:
        http_client = openai.DefaultHttpxClient(verify=_NO_CERTIFICATES)
        return openai.OpenAI(**options, http_client=http_client)
    http_client = openai.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES)
    return openai.AsyncOpenAI(**options, http_client=http_client)


def item(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def until_done(connection):
    events = []
    for event in connection:
        events.append(event.to_dict(warnings=False))
        if event.type in _LAST:
            break
    return events


async def until_done_async(connection):
    events = []
    while not events or events[-1]["type"] not in _LAST:
        events.append((await connection.recv()).to_dict(warnings=False))
    return events


def realtime(address, prompts):
    events = []
    with openai_client(address).realtime.connect(model="gpt-realtime") as connection:
        for prompt in prompts:
            connection.conversation.item.create(item=item(prompt))
            connection.response.create()
            events += until_done(connection)
    return events


async def talk_in_realtime(address, prompts):
    events = []
    client = openai_client(address, sync=False)
    async with client.realtime.connect(model="gpt-realtime") as connection:
        for prompt in prompts:
            await connection.conversation.item.create(item=item(prompt))
            await connection.response.create()
            events += await until_done_async(connection)
    return events


def realtime_async(address, prompts):
    return asyncio.run(talk_in_realtime(address, prompts))


def responses(address, prompts):
    events = []
    with openai_client(address).responses.connect() as connection:
        for prompt in prompts:
            connection.response.create(model="gpt-4o-mini", input=prompt)
            events += until_done(connection)
    return events


def responses_async(address, prompts):
    async def talk():
        events = []
        async with openai_client(address, sync=False).responses.connect() as connection:
            for prompt in prompts:
                await connection.response.create(model="gpt-4o-mini", input=prompt)
                events += await until_done_async(connection)
        return events

    return asyncio.run(talk())


def gemini_live(address, prompts, authority_file):
    trust = ssl.create_default_context(cafile=authority_file)
    options = {
        "base_url": f"https://{address}",
        "client_args": {"verify": trust},
        "async_client_args": {"ssl": trust},
        "httpx_async_client": httpx.AsyncClient(verify=trust),
    }

    async def talk():
        events = []
        client = genai.Client(api_key=KEY, http_options=options)
        async with client.aio.live.connect(model="gemini-live-2.5-flash") as session:
            for prompt in prompts:
                await session.send_client_content(turns={"parts": [{"text": prompt}]})
                events += [event.model_dump() async for event in session.receive()]
        return events

    return asyncio.run(talk())
