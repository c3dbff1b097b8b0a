"""The replay of rejects."""
