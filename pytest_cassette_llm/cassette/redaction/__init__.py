"""Find secrets, and remove them from whatever is stored or shown.

A secret is a value that is sent as a credential, the text under a credential's name, or a key of
a strict shape. `credentials.py` lists the names and shapes, `secrets.py` applies that rule to one
string, and `scrubber.py` applies it to whole calls.
"""
