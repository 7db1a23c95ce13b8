"""Find secrets, and remove them from whatever is stored or shown.

`credentials.py` judges names and values, and `scanning.py` and `named_values.py` find them in a
text. `known_values.py` finds a secret again once it is known. `secrets.py` applies all that to
one string, and `scrubber.py` to whole calls.
"""
