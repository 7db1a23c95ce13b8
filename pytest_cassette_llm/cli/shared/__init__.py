"""These modules hold what several commands need. None of them imports a command."""
