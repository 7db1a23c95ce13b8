"""These modules fit rates to recorded calls and score them. No replay imports them."""
