"""Reading and writing SQLite and PostgreSQL."""
