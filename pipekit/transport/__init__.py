"""Bytes and connections: inputs, atomic files, processes, HTTP and databases."""
