"""These modules say what a cassette holds, and match, scrub, read and write it."""
