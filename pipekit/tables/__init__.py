"""Records as columns: the schema, Arrow, keys, and the operations of record stages."""
