"""The limits on input, which docs/file-format.md lists.

Each is far above real use. They are there so that a damaged or hostile file is refused quickly.
"""

MB = 1_000_000

CASSETTE_BYTES = 256 * MB
BODY_BYTES = 128 * MB
"""One body, after decompression or with its references to earlier calls filled in."""
HEAD_BYTES = 65_536
"""The target and the headers of a request to `llm_server`."""
FRAME_BYTES = 32 * MB
PADDING_SPACES = 255
"""The spaces that a template may list for one frame. Any more are stored as text."""
NESTING = 128
ALIAS_GROWTH = 20
"""A YAML file may expand to this many times its own size."""
LIST_ITEMS = 20_000_000
"""The list items of all of a cassette's requests, with references filled in."""
