"""These modules check a test's calls for drift, budget and a stable prefix. They touch no file."""
