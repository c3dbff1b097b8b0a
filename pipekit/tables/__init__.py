"""Records as columns: tables, the schema, record operations, keys, sorting and Arrow."""
