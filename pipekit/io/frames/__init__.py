"""DataFrames."""
