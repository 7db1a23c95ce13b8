"""These modules hold the public token API. They do no I/O and never change their arguments."""
