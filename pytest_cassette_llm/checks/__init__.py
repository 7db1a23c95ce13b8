"""Calls in, verdicts out."""
