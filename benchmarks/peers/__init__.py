"""The same jobs, as one would write them with other tools."""
