"""Whether two requests are the same, where they differ, and which one a changed one came from."""
