"""These modules record and replay WebSocket connections. They know no WebSocket library.

`source.py` decides what becomes of a handshake. An adapter then tells a `SocketCapture` what is
sent and received live, or sends to and receives from a `SocketPlayback`.
"""
