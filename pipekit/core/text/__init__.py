"""The text form of a pipeline: reading it, writing it, and what its names mean."""
