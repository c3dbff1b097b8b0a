"""The drivers for SQLite and PostgreSQL, which the SQL connectors and the state share."""
