"""These modules turn a report into text for a terminal, into Markdown and into HTML."""
