"""Expressions over a record: their grammar, their meaning, and the code generated for them."""
