"""These modules find secrets, and remove them from whatever is stored or shown."""
