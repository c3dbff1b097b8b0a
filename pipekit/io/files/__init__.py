"""Reading and writing text files: lines, CSV, JSON and tables."""
