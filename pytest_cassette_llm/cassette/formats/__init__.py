"""These modules read and write our file format, and read those of other recorders."""
