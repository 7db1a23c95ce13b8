"""Decide whether a request is replayed, recorded or refused, and what is saved.

Nothing here knows an HTTP library or pytest. Start with `handler.py`, and then `session.py`.
"""
