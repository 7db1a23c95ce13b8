"""Keep the values of the user's variables out of a cassette, and fill them in from each run.

In the file, each distinct value is a numbered stand-in such as `<llm:uuid:1>`. A fingerprint has
only `<llm:uuid>` in that place, so it finds the recordings that a request could be. Matching the
request against one of those then binds each stand-in to a value, for the rest of the test.

In an answer, `<llm:email:2=person2@example.com>` carries a made-up value for a run that binds none,
and `<llm:email:1:9>` is the first nine characters of a value, in a stream that was cut short.
"""
