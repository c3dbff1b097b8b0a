"""Stages that add fields from a second source."""
