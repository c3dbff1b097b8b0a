"""Replaying a file of rejects."""
