"""The kit for writing a stage or a connector."""
