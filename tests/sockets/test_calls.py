"""Each response in a conversation is a call with its own bill, and nothing else is."""

import json

import pytest

from pytest_cassette_llm.cassette.billing import entries
from pytest_cassette_llm.cassette.conversations import calls_in, stored_form, with_messages
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.checks.prices import Prices
from tests.support.socket_server import GEMINI_USAGE, REALTIME_USAGE

REALTIME = "wss://api.openai.com/v1/realtime?model=gpt-realtime"
RESPONSES = "wss://api.openai.com/v1/responses"
GEMINI = "wss://generativelanguage.googleapis.com//ws/google.ai.v1beta.Service.BidiGenerateContent"


class Sent(dict):
    """This marks a message as the app's."""


def calls(url, *messages):
    frames = [
        b"sent:main" if isinstance(each, Sent) else b"text:" + json.dumps(each).encode()
        for each in messages
    ]
    sent = [dict(each) for each in messages if isinstance(each, Sent)]
    request = with_messages(Request("GET", url), sent)
    return calls_in([Exchange(request, Response(101, {}, tuple(frames)), "2026-01-01T00:00:00Z")])


def event(kind, id, **response):
    return {"type": f"response.{kind}", "response": {"id": id, **response}}


def done(id):
    return event("done", id, status="completed", usage=REALTIME_USAGE)


ASK = Sent(type="response.create")


def test_realtime_audio_is_priced_as_audio():
    [entry] = entries(calls(REALTIME, ASK, event("created", "a"), done("a")))
    # In USD a million: text 4, cached 0.40, audio 32 in; text 16 and audio 64 out.
    expected = 20 * 4 + 50 * 0.4 + 60 * 32 + 10 * 16 + 50 * 64
    assert Prices().cost(entry).usd == pytest.approx(expected / 1e6)


def test_responses_that_overlap_are_told_apart():
    deltas = [{"type": "response.text.delta", "response_id": id, "delta": id} for id in "abab"]
    begun = event("created", "a"), event("created", "b")
    found = calls(REALTIME, ASK, ASK, *begun, *deltas, done("b"), done("a"))
    assert [call.reply.text for call in found] == ["aa", "bb"]

    asks = [Sent(ASK, model=f"model-{lane}", stream_id=lane) for lane in "ab"]
    events = [{**event("created", lane), "stream_id": lane} for lane in "ab"]
    events += [{"type": "response.output_text.delta", "stream_id": x, "delta": x} for x in "ba"]
    found = calls(RESPONSES, *asks, *events)
    assert [(call.model, call.reply.text) for call in found] == [("model-a", "a"), ("model-b", "b")]


def test_other_traffic_and_a_refused_request_are_no_calls():
    error = {"type": "error", "error": {"message": "no"}}
    assert not calls(REALTIME, {"type": "session.created"}, Sent(type="session.update"), ASK, error)


@pytest.mark.parametrize("received", [[], [event("created", "a")]])
def test_a_response_that_the_app_left_is_not_free(received):
    [entry] = entries(calls(REALTIME, ASK, *received))
    assert entry.unknown == "no usage: the stream was closed early"


def test_a_transcription_is_a_call_to_its_own_model():
    audio = {"input": {"transcription": {"model": "whisper-1"}}}
    kind = "conversation.item.input_audio_transcription.completed"
    heard = {"type": kind, "transcript": "hi", "usage": {"type": "duration", "seconds": 60}}
    [entry] = entries(calls(REALTIME, Sent(type="session.update", session={"audio": audio}), heard))
    assert (entry.exchange.model, entry.exchange.reply.text) == ("whisper-1", "hi")
    assert Prices().cost(entry).usd == pytest.approx(0.006)


def test_geminis_usage_may_come_after_the_turn():
    setup = Sent(setup={"model": "projects/p/publishers/google/models/gemini-live"})
    said = {"serverContent": {"modelTurn": {"parts": [{"text": "hi"}]}}}
    turn = said, {"serverContent": {"turnComplete": True}}, {"usageMetadata": GEMINI_USAGE}
    first, second = calls(GEMINI, setup, {"setupComplete": {}}, *turn, *turn)
    assert (first.model, first.reply.text) == ("gemini-live", "hi")
    assert first.usage == second.usage
    units = first.bill.charges[0].units
    assert (units["input_audio_tokens"], units["output_audio_tokens"]) == (100, 60)


def test_a_conversation_in_another_protocol_is_one_call():
    [provider] = entries(calls("wss://api.deepgram.com/v1/listen", Sent(a=1), {"b": 2}))
    [other] = entries(calls("wss://example.org/feed", Sent(a=1), {"b": 2}))
    assert provider.unknown
    assert other.is_free


def test_only_audio_becomes_a_digest():
    audio = {"data": "_-_-" * 4, "mime_type": "audio/pcm"}
    stored = stored_form(json.dumps({"audio": audio, "text": "abcd" * 4}))
    assert stored["audio"]["data"].startswith("<media audio/pcm 12 bytes sha256:")
    assert stored["text"] == "abcd" * 4


def test_audio_that_was_committed_and_never_transcribed_is_unknown():
    commit = Sent(type="input_audio_buffer.commit")
    usage = {"input_tokens": 9, "output_tokens": 4}
    transcript = {"type": "conversation.item.input_audio_transcription.completed", "usage": usage}
    found = entries(calls(REALTIME, commit, transcript, commit))
    assert [bool(entry.unknown) for entry in found] == [False, True]
    assert calls(REALTIME, commit) == []
