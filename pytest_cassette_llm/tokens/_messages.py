"""What a message holds, in any protocol's shape."""

from pytest_cassette_llm.tokens._tally import MEDIA, Tally
from pytest_cassette_llm.tokens._turns import Message


def tally_message(message: Message) -> Tally:
    tally = Tally()
    tally.add("message")
    _walk(dict(message), tally)
    return tally


def _walk(value: object, tally: Tally) -> None:
    if isinstance(value, dict):
        if value.keys() & {"image_url", "source", "inlineData"}:
            return tally.hide(MEDIA)
        value = [
            item for key, item in value.items() if key not in ("role", "type", "cache_control")
        ]
    if isinstance(value, list):
        for item in value:
            _walk(item, tally)
    tally.say(value)
