"""The ways to a cassette for code that no adapter in this process can see.

One process owns the session, so there is one file, one count and one budget. There are three ways.

A Python child that has this package *joins*: it runs the adapters, and asks its parent about each
step of each call.

- `launching.py` gives every new process the link, and `joining.py` takes it up there.
- `children.py` is the talk between the two.

Any other client is sent to the *proxy*.

- `proxy.py` has the variables that send it, and `certificates.py` the authority that it trusts.
- `safety_net.py` diverts Python's own sockets, and `bootstrap/divert.cjs` Node's.
- `tunnels.py` decides what to look into.

A program that ignores proxies is given a base URL of `llm_server`, from `addresses.py`.

The last two share one server. From the bottom up, it is `listener.py` (ports), `streams.py` (TCP
and TLS), `connection.py` (HTTP), `answering.py` (the adapter) and `upstream.py` (sending on), which
`server.py` puts together.
"""
