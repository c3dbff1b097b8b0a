"""What every other floor speaks of: stages, parts, sinks, fields and errors."""
