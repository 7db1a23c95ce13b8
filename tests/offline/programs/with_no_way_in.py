"""Each of these swallows its error."""

import contextlib

import curl_cffi
import grpc


def test_curl_cffi(llm_cassette):
    with contextlib.suppress(Exception):
        curl_cffi.post("https://api.provider.test/v1/chat/completions", json={})


def test_grpc(llm_cassette):
    channel = grpc.secure_channel("api.provider.test", grpc.ssl_channel_credentials())
    with channel, contextlib.suppress(grpc.RpcError):
        channel.unary_unary("/Model/Generate")(b"", timeout=20)
