"""Fault injection: respx answers first, and the SDK's retry then gets the recorded answer."""

import httpx
import pytest
import travel

FAULTS = {
    "429": httpx.Response(429, headers={"retry-after-ms": "1"}),
    "500": httpx.Response(500, headers={"retry-after-ms": "1"}),
    "timeout": httpx.ReadTimeout,
}


@pytest.mark.llm_cassette("recovery")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_app_recovers(llm_cassette, respx_mock, fault):
    route = respx_mock.post(path="/v1/chat/completions").mock(side_effect=[FAULTS[fault]])
    assert "Berlin" in travel.answer("What is the capital of Germany?")
    assert route.call_count == len(llm_cassette.calls) == 1
