"""Finding all the rows of a load that PostgreSQL refuses, with one loop on the server."""

import json
import re
from collections.abc import Iterator

from psycopg.sql import quote

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Database, Load, quoted
from pipekit.transport.databases.postgres_text import NO_NUL

_UNSENDABLE = re.compile("[\0\ud800-\udfff]")

# A DO block has no parameters and no result, so both go through a setting of the transaction.
# Assigning text to a field of the table's row type reads it as an INSERT would.
_LOOP = """
#variable_conflict use_column
DECLARE
    pipekit_row {table}%ROWTYPE;
    pipekit_cells jsonb;
    pipekit_detail text;
    pipekit_refusals jsonb[] := ARRAY[]::jsonb[];
BEGIN
    FOR pipekit_cells IN SELECT jsonb_array_elements(current_setting('pipekit.rows')::jsonb) LOOP
        BEGIN
            {assignments}
            {insert};
        EXCEPTION WHEN data_exception OR integrity_constraint_violation
            OR cardinality_violation OR program_limit_exceeded OR raise_exception THEN
            GET STACKED DIAGNOSTICS pipekit_detail = PG_EXCEPTION_DETAIL;
            pipekit_refusals := array_append(
                pipekit_refusals, jsonb_build_array(pipekit_cells -> 0, SQLERRM, pipekit_detail)
            );
        END;
    END LOOP;
    PERFORM set_config('pipekit.rows', to_jsonb(pipekit_refusals)::text, true);
END
"""


def try_rows(database: Database, load: Load) -> Iterator[tuple[int, Refused]]:
    rows = []
    for place, row in enumerate(load.rows()):
        if found := _UNSENDABLE.search("".join(filter(None, row))):
            cause = f"PostgreSQL cannot store the lone surrogate {found[0]!a}\nremove it first"
            yield place, Refused(NO_NUL if found[0] == "\0" else cause)
        else:
            rows.append((place, *row))
    fields = [f"pipekit_row.{quoted(name)}" for name in load.columns]
    loop = _LOOP.format(
        table=load.table,
        assignments="".join(f"{f} := pipekit_cells ->> {n};" for n, f in enumerate(fields, 1)),
        insert=load.insert(f"OVERRIDING SYSTEM VALUE VALUES ({', '.join(fields)})"),
    )
    database.execute("SELECT set_config('pipekit.rows', $1, true) IS NULL", [json.dumps(rows)])
    database.execute(f"DO {quote(loop)}")
    [(refusals,)] = database.execute("SELECT current_setting('pipekit.rows')")
    for place, *facts in json.loads(refusals):
        yield place, Refused("\n".join(filter(None, facts)))
