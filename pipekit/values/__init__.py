"""What one value means: numbers, dates, fields and JSON text. Nothing here does I/O."""
