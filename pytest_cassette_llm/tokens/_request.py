"""What a request holds besides its messages."""

from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._tally import Tally
from pytest_cassette_llm.wire.values import Object


def tally_system(system: str) -> Tally:
    return tally_message({"content": system})


def tally_tool(tool: Object) -> Tally:
    return tally_message(tool)


def tally_settings(body: Object, has_tools: bool, has_system: bool) -> Tally:
    tally = Tally()
    tally.add("request")
    return tally
