"""A small API with made-up data, so that the examples run offline.

`python examples/local_api.py COMMAND...` runs a command while the API is up, with its addresses
in NORTH_URL, SOUTH_URL and EMPLOYEES_URL.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 30


def products(shop, count):
    """Make up products. Every 10th has no description, and every 25th has no price."""
    things = ["Kettle", "Lamp", "Stool", "Basket", "Clock"]
    return [
        {
            "id": n,
            "title": f"{things[n % 5]} {n}",
            "description": f"From the {shop} shop." if n % 10 else "",
            "price": 10 + n * 1.25 if n % 25 else None,
            "discountPercentage": n % 20,
            "rating": 3 + n % 5 / 2,
        }
        for n in range(1, count + 1)
    ]


EMPLOYEES = [
    {"id": n, "name": f"Employee {n}", "email": f"e{n}@example.com", "salary": 40_000 + 500 * n}
    for n in range(1, 41)
]
LISTS = {
    "north": ("products", products("north", 70)),
    "south": ("products", products("south", 45)),
    "employees": ("data", EMPLOYEES),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        root, records = LISTS[url.path.strip("/")]
        skip = int(dict(parse_qsl(url.query)).get("skip", 0))
        page = {root: records[skip : skip + PAGE_SIZE], "total": len(records), "skip": skip}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """Serve on a free port, and give the address."""
    os.environ["no_proxy"] = os.environ.get("no_proxy", "") + ",127.0.0.1"
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    with serving() as api:
        addresses = {f"{name.upper()}_URL": f"{api}/{name}" for name in LISTS}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | addresses))
