"""Reading JSON APIs."""
