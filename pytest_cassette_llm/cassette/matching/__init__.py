"""These modules decide whether two requests are the same, and show where they differ."""
