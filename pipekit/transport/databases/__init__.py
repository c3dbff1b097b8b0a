"""SQLite and PostgreSQL, as the SQL connectors and the stored state use them.

`urls.py` opens a `Database` (`database.py`), which `sqlite/` and `postgres/` implement. A
`Destination` (`destination.py`) loads records into one of its tables.
"""
