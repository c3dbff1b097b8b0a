"""A user's functions, and the peers' jobs that call them. Each runs in a process of its own."""


def tag(city, product):
    return f"{city}/{product}"


def code(day, city):
    """About 3 µs of work."""
    total = 0
    for letter in day + city + day + city:
        total = (total * 31 + ord(letter)) % 999_983
    return f"K{total}"


def tagged(record):
    return {**record, "tag": f"{record['city']}/{record['product']}"}


def slowly_tagged(record):
    """About 10 µs of work."""
    day, city = record["day"], record["city"]
    return {**record, "tag": code(day, city) + code(city, day) + code(day, day)}


def fields_with_polars(source, target, name, first, second):
    import polars

    function = globals()[name]
    call = polars.struct(first, second).map_elements(
        lambda pair: function(pair[first], pair[second]), return_dtype=polars.String
    )
    polars.scan_csv(source, infer_schema=False).with_columns(tag=call).sink_csv(target)


def fields_with_duckdb(source, target, name, first, second):
    import duckdb

    connection = duckdb.connect()
    connection.execute("set enable_progress_bar = false")
    connection.create_function("own", globals()[name], ["VARCHAR", "VARCHAR"], "VARCHAR")
    query = f"select *, own({first}, {second}) as tag from read_csv('{source}', all_varchar=true)"
    connection.execute(f"copy ({query}) to '{target}' (format csv)")


def record_with_convtools(source, target):
    from convtools import conversion
    from convtools.contrib.tables import Table

    with open(source, newline="") as given, open(target, "w", newline="") as out:
        records = Table.from_csv(given, header=True).into_iter_rows(dict)
        results = conversion.iter(conversion.call_func(tagged, conversion.this)).execute(records)
        Table.from_rows(results).into_csv(out)
