"""This package is the loopback server behind `llm_server` and `llm-cassette serve`.

It is one more adapter, for programs that can't be patched. A request that arrives is described as
a request to the base URL that its address stands for, and takes the same way as any other.

- `server.py` holds what the user gets, and the thread that serves.
- `addresses.py` gives out the loopback URLs, and tells what each stands for.
- `environment.py` points the SDKs' variables at those URLs.
- `connection.py` speaks HTTP/1.1 with one client, through h11.
- `answering.py` takes a request to the cassette that is on, and gives the client the answer.
- `upstream.py` sends a request on, when the cassette wants it sent.
"""
