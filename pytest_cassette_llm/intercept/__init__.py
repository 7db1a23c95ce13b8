"""This layer patches the HTTP libraries, and hands their requests to the session that is on."""
