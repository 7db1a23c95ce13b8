"""Plain data to the terminal, JSON, Markdown and HTML."""
