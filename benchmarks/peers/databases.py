"""Loading a CSV into the table `orders` of PostgreSQL."""


def with_petl(source, url):
    import petl
    import psycopg

    with psycopg.connect(url) as link:
        petl.fromcsv(source).appenddb(link, "orders")


def with_dlt(source, url):
    import csv
    import tempfile

    import dlt

    def rows():
        with open(source, newline="") as file:
            for row in csv.DictReader(file):
                yield row | {
                    "id": int(row["id"]),
                    "qty": int(row["qty"]),
                    "price": float(row["price"]),
                }

    with tempfile.TemporaryDirectory() as folder:
        destination = dlt.destinations.postgres(url.replace("postgres@", "postgres:none@"))
        load = dlt.pipeline("bench", folder, destination=destination, dataset_name="dlt")
        load.run(rows(), table_name="orders", loader_file_format="csv")
