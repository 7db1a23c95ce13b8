"""These modules let Python child processes use the cassette that their parent has on.

The parent owns the session, so there is one file, one count and one budget. A child runs the usual
adapters and sends live requests itself, but asks the parent about each step of each call.

- In the parent, `launching.py` gives each new process a link, which says where to ask, and
  `host.py` answers there.
- In a child, `bootstrap/sitecustomize.py` hands the link to `joining.py`, which waits for the first
  request. Only then is `stand_ins.py` loaded, whose session forwards to the parent.
- `channel.py` holds the connection and the messages that pass between the two.
"""
