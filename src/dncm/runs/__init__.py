"""A run's settings, its specification and its directory."""
