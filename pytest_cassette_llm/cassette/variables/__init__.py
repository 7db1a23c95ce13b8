"""These modules keep the user's variables out of a cassette, and fill them in from each run.

In the file, each distinct value is a numbered stand-in such as `<llm:uuid:1>`. A fingerprint has
only `<llm:uuid>` in that place, so it finds the recordings that a request could be. Matching the
request against one of those then binds each stand-in to a value, for the rest of the test.

`finder.py` finds values and stand-ins, `bindings.py` binds them and fills in answers,
`numbering.py` writes stand-ins, and `made_up.py` invents values that only an answer holds.
"""
