"""Label reviews with a paid model, and pay for each once, even if the job is killed.

python examples/paid_calls.py [REVIEWS.csv]

It calls the model at MODEL_URL. Without that, it starts a made-up one on this machine.
"""

import asyncio
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

from pipekit.io import read_csv, write_csv
from pipekit.stages import cached, collapse_spaces, convert, parallel, retry, strip, timeout


def post(text):
    with urlopen(os.environ["MODEL_URL"], text.encode(), timeout=30) as reply:
        return json.load(reply)


async def classify(review):
    """Stand in for the async client of a model's maker."""
    reply = await asyncio.to_thread(post, review["text"])
    return {**review, "label": reply["label"]}


def label(reviews):
    ask = cached(retry(timeout(classify, 10), errors=OSError), store="calls.db")
    job = (
        read_csv(reviews)
        | convert(text=strip | collapse_spaces)
        | parallel(ask, workers=4, executor="threads")
        | write_csv("labelled.csv")
    )
    print(job.run().summary())


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        reply = {"label": "good" if "love" in text else "bad"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


def start_model():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["no_proxy"] = "127.0.0.1"
    os.environ["MODEL_URL"] = f"http://127.0.0.1:{server.server_port}"


def made_up_reviews():
    rows = []
    for number in range(40):
        verb = "love" if number % 2 else "regret"
        rows.append(f"{number}, I {verb}  lamp {number}\n")
    Path("reviews.csv").write_text("id,text\n" + "".join(rows))
    return "reviews.csv"


if __name__ == "__main__":
    if "MODEL_URL" not in os.environ:
        start_model()
    if sys.argv[1:]:
        label(sys.argv[1])
    else:
        label(made_up_reviews())
