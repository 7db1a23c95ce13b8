"""These modules implement `--llm-unused`: they collect facts, decide, and apply the decision."""
