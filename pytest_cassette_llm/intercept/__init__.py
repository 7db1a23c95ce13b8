"""Patch the HTTP libraries, and hand their requests to the session that is on."""
