"""These modules count what a prompt holds. They know no rate, and of a model only its style.

Shipped and users' rates were fitted to these counts, so what an edition counts never changes. A
later edition adds a style, or counts under new names. `tests/tokens/test_editions.py` holds the
code to that.
"""
