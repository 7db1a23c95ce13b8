"""Checks of a test's calls: drift, budget and a stable prefix. They touch no file."""
