"""From bytes to prompts, frames, events and usage. Nothing here does I/O."""
