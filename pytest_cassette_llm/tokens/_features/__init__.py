"""These modules count what a prompt holds. They know no model and no rate.

Shipped and users' rates were fitted to these counts, so what a name counts never changes. A later
edition adds counts under new names. `tests/tokens/test_edition_1.py` holds the code to that.
"""
