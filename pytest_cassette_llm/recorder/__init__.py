"""Replay or record this request? Knows no HTTP library and no pytest."""
