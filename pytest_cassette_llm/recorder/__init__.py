"""This layer decides whether a request is replayed, recorded or refused, and what is saved.

It knows no HTTP library and no pytest. `session.py` is its entrance.
"""
