"""Turn calls into plain data, and that data into text, JSON, Markdown and HTML."""
