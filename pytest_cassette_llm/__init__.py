"""Record LLM calls once, replay them offline, and fail on token drift."""
