"""Calls and cassettes: what is stored, how it is matched and scrubbed, and the files."""
