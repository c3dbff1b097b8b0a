"""The example of paid calls, killed in the middle."""

import csv
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.processes import ENVIRONMENT, ROOT

WORKERS = 4


class Model(BaseHTTPRequestHandler):
    """Answers 20 calls, and holds all others until the job has been killed."""

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.paid.append(text)
        if len(self.server.paid) > 20 and not self.server.is_killed.is_set():
            self.server.is_halfway.set()
            self.server.is_killed.wait(60)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"label": text.upper()}).encode())

    def log_message(self, *arguments):
        pass


def test_after_a_kill_only_the_calls_that_were_under_way_are_paid_again():
    Path("in.csv").write_text("id,text\n" + "".join(f"{n}, lamp  {n}\n" for n in range(40)))
    command = [sys.executable, ROOT / "examples/paid_calls.py", "in.csv"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.paid, server.is_halfway, server.is_killed = [], threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        environment = ENVIRONMENT | {"MODEL_URL": url, "no_proxy": "*"}
        with subprocess.Popen(command, env=environment) as job:
            was_halfway = server.is_halfway.wait(60)
            job.kill()
        server.is_killed.set()
        assert was_halfway
        assert not Path("labelled.csv").exists()
        subprocess.run(command, env=environment, check=True)
        server.shutdown()
    assert 40 < len(server.paid) <= 40 + WORKERS
    rows = csv.DictReader(Path("labelled.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == [f"LAMP {n}" for n in range(40)]
