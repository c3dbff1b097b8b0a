"""Resuming where the last run ended."""
