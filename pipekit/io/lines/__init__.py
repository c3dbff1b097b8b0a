"""Files of plain lines."""
