"""Stages that work on groups of records."""
