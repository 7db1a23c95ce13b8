"""What a cassette holds, and how it is matched, scrubbed, read and written."""
