"""The `incremental` source, which goes on from where the last run ended."""
