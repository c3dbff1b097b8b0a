"""What is asked of PostgreSQL's catalog about the table $1."""

# A column of a domain is described by the type beneath it.
COLUMNS = """
WITH RECURSIVE found AS (
    SELECT attnum, attname, atttypid, atttypmod, atthasdef OR attidentity != '' AS has_default
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, typbasetype, typtypmod, has_default OR typdefault IS NOT NULL
    FROM found JOIN pg_type ON oid = atttypid AND typtype = 'd'
)
SELECT attname, format_type(atttypid, atttypmod), has_default
FROM found JOIN pg_type ON oid = atttypid AND typtype != 'd' ORDER BY attnum
"""

# COPY passes rules by, and refuses views and row security. An upsert needs a temporary table.
TAKES_COPY = """
SELECT relkind IN ('r', 'p', 'f') AND NOT relhasrules AND NOT row_security_active(oid),
    has_database_privilege(current_database(), 'TEMP')
FROM pg_class WHERE oid = to_regclass($1)
"""

# Whether nothing but one unique index watches over a table's rows, and its NOT NULL columns.
GUARDS = """
SELECT relkind = 'r'
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'f', 'x'))
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated != '')
    AND (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique) = 1,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnotnull)
FROM pg_class c WHERE oid = to_regclass($1)
"""
