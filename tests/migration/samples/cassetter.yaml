version: 1
interactions:
- request:
    method: GET
    uri: http://127.0.0.1:37493/v1/models
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip, deflate, br, zstd
      connection:
      - keep-alive
      host:
      - 127.0.0.1:37493
      user-agent:
      - python-httpx/0.29.0
    body:
      type: none
  response:
    status: 200
    headers:
      content-length:
      - "12"
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 20:42:09 GMT
      server:
      - BaseHTTP/0.6 Python/3.12.1
    body:
      type: json
      content:
        ok: true
  recorded_at: 2026-12-25T20:42:09.448572+00:00
- request:
    method: POST
    uri: http://127.0.0.1:37493/v1/audio/speech
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip, deflate, br, zstd
      connection:
      - keep-alive
      content-length:
      - "28"
      content-type:
      - application/json
      host:
      - 127.0.0.1:37493
      user-agent:
      - python-httpx/0.29.0
    body:
      type: json
      content:
        model: tts
        input: Hi
  response:
    status: 200
    headers:
      content-length:
      - "5"
      content-type:
      - audio/mpeg
      date:
      - Fri, 25 Dec 2026 20:42:09 GMT
      server:
      - BaseHTTP/0.6 Python/3.12.1
    body:
      type: binary
      content: ff00494433
  recorded_at: 2026-12-25T20:42:09.438419+00:00
- request:
    method: POST
    uri: http://127.0.0.1:37493/v1/chat/completions
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip, deflate, br, zstd
      connection:
      - keep-alive
      content-length:
      - "214"
      content-type:
      - application/json
      host:
      - 127.0.0.1:37493
      user-agent:
      - python-httpx/0.29.0
    body:
      type: json
      content:
        model: gpt-4o-mini
        messages:
        - role: user
          content: Café?
        stop:
        - "no"
        - 2024-01-01
        - 2024-01-01T10:00:00Z
        - "1e3"
        - "1_000"
        - 12:30
        - =
        - "010"
        - <<
        logit_bias:
          "1": 1.0e-7
          "<<": 1.0e+22
          "on": -2
          "null": null
  response:
    status: 200
    headers:
      content-length:
      - "287"
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 20:42:09 GMT
      server:
      - BaseHTTP/0.6 Python/3.12.1
    body:
      type: json
      content:
        id: chatcmpl-1
        created: 1
        model: gpt-4o-mini
        object: chat.completion
        choices:
        - index: 0
          message:
            role: assistant
            content: "Answer 1 to: Café?"
          finish_reason: stop
        usage:
          prompt_tokens: 31
          completion_tokens: 7
          total_tokens: 38
  recorded_at: 2026-12-25T20:42:09.427199+00:00
- request:
    method: POST
    uri: http://127.0.0.1:37493/v1/chat/completions
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip, deflate, br, zstd
      connection:
      - keep-alive
      content-length:
      - "268"
      content-type:
      - application/json
      host:
      - 127.0.0.1:37493
      user-agent:
      - python-httpx/0.29.0
    body:
      type: json
      content:
        model: gpt-4o-mini
        messages:
        - role: user
          content: Café?
        stop:
        - "no"
        - 2024-01-01
        - 2024-01-01T10:00:00Z
        - "1e3"
        - "1_000"
        - 12:30
        - =
        - "010"
        - <<
        logit_bias:
          "1": 1.0e-7
          "<<": 1.0e+22
          "on": -2
          "null": null
        stream: true
        stream_options:
          include_usage: true
  response:
    status: 200
    headers:
      content-type:
      - text/event-stream
      date:
      - Fri, 25 Dec 2026 20:42:09 GMT
      server:
      - BaseHTTP/0.6 Python/3.12.1
      transfer-encoding:
      - chunked
    body:
      type: text
      content: |+
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"role": "assistant", "content": "Answer"}, "finish_reason": null}]}
        
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"role": "assistant", "content": " 2"}, "finish_reason": null}]}
        
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"role": "assistant", "content": " to:"}, "finish_reason": null}]}
        
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"role": "assistant", "content": " Café?"}, "finish_reason": null}]}
        
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        
        data: {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk", "choices": [], "usage": {"prompt_tokens": 31, "completion_tokens": 7, "total_tokens": 38}}
        
        data: [DONE]
        
  recorded_at: 2026-12-25T20:42:09.430983+00:00
- request:
    method: POST
    uri: http://127.0.0.1:37493/v1/files
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip, deflate, br, zstd
      connection:
      - keep-alive
      content-length:
      - "172"
      content-type:
      - multipart/form-data; boundary=1983a088aa6f9b9fc050c6fd692c4a5b
      host:
      - 127.0.0.1:37493
      user-agent:
      - python-httpx/0.29.0
    body:
      type: binary
      content: >-
        2d2d31393833613038386161366639623966633035306336666436393263346135620d0a436f6e74656e742d446973706f736974696f6e3a20666f726d2d646174613b206e616d653d2266696c65223b2066696c656e616d653d22612e6d7033220d0a436f6e74656e742d547970653a20617564696f2f6d7065670d0a0d0aff004944330d0a2d2d31393833613038386161366639623966633035306336666436393263346135622d2d0d0a
  response:
    status: 200
    headers:
      content-length:
      - "12"
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 20:42:09 GMT
      server:
      - BaseHTTP/0.6 Python/3.12.1
    body:
      type: json
      content:
        ok: true
  recorded_at: 2026-12-25T20:42:09.446657+00:00
