"""Bytes to meaning: frames, events, usage and prompts. No I/O."""
