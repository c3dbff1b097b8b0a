"""The queries of PostgreSQL's catalog. Unless its comment says otherwise, $1 is a table."""

# What tells this server, database and role from others. It has no parameter.
IDENTITY = """
SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), current_user,
    current_setting('search_path')
"""

# For each column: its name, its type, whether it has a default, whether it is GENERATED ALWAYS,
# and its sequence.
# A column of a domain is described by the type beneath it. One of a view may have the default of
# its table. A sequence is that of an identity, or of a default that is just its next number.
COLUMNS = """
WITH RECURSIVE found AS (
    SELECT attnum, attname, atttypid, atttypmod,
        atthasdef OR attidentity != '' OR relkind = 'v' AS has_default,
        attidentity = 'a' AS is_identity
    FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, typbasetype, typtypmod, has_default OR typdefault IS NOT NULL,
        is_identity
    FROM found JOIN pg_type ON oid = atttypid AND typtype = 'd'
)
SELECT attname, format_type(atttypid, atttypmod), has_default, is_identity, (
    SELECT seqrelid::regclass::text FROM pg_sequence
    WHERE atttypid = ANY ('{int2, int4, int8, numeric}'::regtype[]) AND seqrelid IN (
        SELECT objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
            AND refobjid = to_regclass($1) AND refobjsubid = attnum AND deptype = 'i'
        UNION ALL
        SELECT refobjid FROM pg_attrdef d
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        WHERE adrelid = to_regclass($1) AND adnum = attnum AND refclassid = 'pg_class'::regclass
            AND pg_get_expr(adbin, adrelid) ~ '^"?nextval"?[(].*::"?regclass"?[)]$'
    )
    LIMIT 1
)
FROM found JOIN pg_type ON oid = atttypid AND typtype != 'd' ORDER BY attnum
"""

# Whether COPY can load the table, and whether the role may make temporary tables.
# COPY bypasses rules, and refuses views and row security.
TAKES_COPY = """
SELECT relkind IN ('r', 'p', 'f') AND NOT relhasrules AND NOT row_security_active(oid),
    has_database_privilege(current_database(), 'TEMP')
FROM pg_class WHERE oid = to_regclass($1)
"""

# Whether one unique index is a table's only constraint or trigger, and its NOT NULL columns.
CONSTRAINTS = """
SELECT relkind = 'r'
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'f', 'x'))
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated != '')
    AND (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique) = 1,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnotnull)
FROM pg_class c WHERE oid = to_regclass($1)
"""

# A row, if the table can be locked. A foreign table cannot.
CAN_BE_LOCKED = "SELECT 1 FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p', 'v')"

# The sessions that hold the advisory lock for the text $1.
LOCK_HOLDERS = """
SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
WHERE locktype = 'advisory' AND objsubid = 1 AND pid != pg_backend_pid()
    AND (classid::bigint << 32) | objid::bigint = hashtextextended($1, 0)
"""

# Lock the name of a table that is missing, as there is nothing else to lock.
LOCK_NAME = """
SELECT pg_advisory_xact_lock(hashtextextended(
    concat_ws('.', coalesce(parts[cardinality(parts) - 1], current_schema()),
        parts[cardinality(parts)]), 1
)) FROM parse_ident($1) parts
"""

# The other tables that a DELETE changes: children, and those with an ON DELETE action. $1 has the
# tables that it names, and $2 those that it reaches through them. A view with a trigger is taken
# to delete from every table that it reads.
CASCADES = """
WITH RECURSIVE named(id) AS (
    SELECT unnest($1::text[]::regclass[])::oid
    UNION
    SELECT refobjid FROM named JOIN pg_rewrite r ON ev_class = id
    JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
    WHERE refclassid = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = id)
), emptied(id) AS (
    SELECT id FROM named UNION SELECT unnest($2::text[]::regclass[])::oid
)
SELECT conrelid::regclass::text FROM pg_constraint
WHERE confrelid IN (TABLE emptied) AND conrelid NOT IN (TABLE emptied)
    AND confdeltype IN ('c', 'n', 'd')
UNION
SELECT oid::regclass::text FROM pg_class
WHERE oid IN (TABLE emptied EXCEPT TABLE named) AND NOT relispartition
"""
