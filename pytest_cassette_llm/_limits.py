"""Limits on input. Each is far above real use, and is listed in docs/file-format.md."""

MB = 1_000_000

CASSETTE_BYTES = 256 * MB
BODY_BYTES = 128 * MB
"""One body, after decompression or after its references to earlier calls are filled in."""
FRAME_BYTES = 32 * MB
NESTING = 128
ALIAS_GROWTH = 20
"""How many times its own size a YAML file may expand to."""
LIST_ITEMS = 20_000_000
"""All the list items of a cassette's requests, with references filled in."""
