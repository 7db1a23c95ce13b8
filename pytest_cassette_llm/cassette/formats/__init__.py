"""Our file format, and those of other recorders."""
