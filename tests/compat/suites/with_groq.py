import groq


def test_plain(check, url, ask):
    check(groq.Groq(base_url=url).chat.completions.create(**ask).choices[0].message.content)


def test_stream(check, url, ask):
    chunks = groq.Groq(base_url=url).chat.completions.create(**ask, stream=True)
    check("".join(c.delta.content or "" for chunk in chunks for c in chunk.choices))


async def test_async(check, url, ask):
    async with groq.AsyncGroq(base_url=url) as client:
        check((await client.chat.completions.create(**ask)).choices[0].message.content)


async def test_async_stream(check, url, ask):
    async with groq.AsyncGroq(base_url=url) as client:
        chunks = await client.chat.completions.create(**ask, stream=True)
        check("".join([c.delta.content or "" async for chunk in chunks for c in chunk.choices]))
