import cohere


def said(event):
    return event.delta.message.content.text if event.type == "content-delta" else ""


def test_plain(check, url, ask):
    check(cohere.ClientV2(base_url=url).chat(**ask).message.content[0].text, "cohere")


def test_stream(check, url, ask):
    check("".join(map(said, cohere.ClientV2(base_url=url).chat_stream(**ask))), "cohere")


async def test_async(check, url, ask):
    async with cohere.AsyncClientV2(base_url=url) as client:
        check((await client.chat(**ask)).message.content[0].text, "cohere")


async def test_async_stream(check, url, ask):
    async with cohere.AsyncClientV2(base_url=url) as client:
        check("".join([said(event) async for event in client.chat_stream(**ask)]), "cohere")
