"""Keeping a source's place in the run's state."""
