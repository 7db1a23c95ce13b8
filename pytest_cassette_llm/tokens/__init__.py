"""Token accounting from usage history: pure functions over plain data."""
