"""This package gives model calls the answers and the failures that a test has scripted.

`steps.py` checks what the user gave, `script.py` keeps the steps in order and gives each to a call,
and `responses.py` has a protocol's writer turn a step into a response.
"""
