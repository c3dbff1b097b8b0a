"""Plain scripts for a POST, the rules, the totals and the joins, and the server that they call."""

import calendar
import csv
import json
import re
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Summariser(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps({"text": body["prompt"][:20], "n": body["n"]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


def serve():
    """Print a free port, and answer each POST on it at once."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Summariser) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


def read(path):
    with open(path, newline="") as file:
        yield from csv.DictReader(file)


def write(path, records):
    records = iter(records)
    first = next(records)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([first, first.values()])
        writer.writerows(map(dict.values, records))


def post(records, base):
    import urllib3

    pool = urllib3.PoolManager()
    for record in records:
        body = {"prompt": f"Summarise: {record['note']}", "n": record["qty"]}
        reply = pool.request("POST", f"{base}/summaries", json=body, timeout=30)
        yield {**record, "summary": reply.json()["text"]}


def add_months(records):
    for record in records:
        day = date.fromisoformat(record["day"])
        year, month = divmod(day.year * 12 + day.month + 2, 12)
        last = calendar.monthrange(year, month + 1)[1]
        yield {**record, "due": date(year, month + 1, min(day.day, last))}


def matches(records):
    search = re.compile("[0-4]$").search
    return (record for record in records if search(record["product"]))


def max_by(records):
    best = {}
    for record in records:
        price = float(record["price"])
        known = best.get(record["product"])
        if known is None or price > known[0]:
            best[record["product"]] = price, record["customer"]
    return ({"product": product, "top": top} for product, (_, top) in best.items())


def semi_join(records):
    known = {one["product"] for one in read("products.csv")}
    return (record for record in records if record["product"] in known)


def full_join(records):
    makers = {one["product"]: one["maker"] for one in read("products.csv")}
    matched = set()
    for record in records:
        matched.add(record["product"])
        yield {**record, "maker": makers.get(record["product"])}
    for product, maker in makers.items():
        if product not in matched:
            yield {**dict.fromkeys(record), "product": product, "maker": maker}
