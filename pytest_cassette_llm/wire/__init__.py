"""These modules turn bytes into prompts, frames, events and usage. They do no I/O."""
