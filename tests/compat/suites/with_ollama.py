import ollama


def test_plain(check, url, ask):
    check(ollama.Client(url).chat(**ask).message.content, "ollama")


def test_stream(check, url, ask):
    check("".join(c.message.content for c in ollama.Client(url).chat(**ask, stream=True)), "ollama")


async def test_async(check, url, ask):
    check((await ollama.AsyncClient(url).chat(**ask)).message.content, "ollama")


async def test_async_stream(check, url, ask):
    chunks = await ollama.AsyncClient(url).chat(**ask, stream=True)
    check("".join([chunk.message.content async for chunk in chunks]), "ollama")
