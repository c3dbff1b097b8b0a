"""Real servers on loopback, for the tests and the benchmarks."""

import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class MissingServerError(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    on_path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    found = on_path or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    if found is None:
        raise MissingServerError(f"{name} is not installed")
    return found


@contextmanager
def postgres(*settings):
    """Give the URL of a new server, without a database's name."""
    initdb, pg_ctl, port = program("initdb"), program("pg_ctl"), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(*command):
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call(
            initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"
        )
        options = " ".join([f"-h 127.0.0.1 -p {port} -k {folder} -c timezone=UTC", *settings])
        call(pg_ctl, "-D", "data", "-l", "log", "-o", options, "-w", "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            call(pg_ctl, "-D", "data", "-m", "immediate", "stop")


@contextmanager
def pgbouncer(server):
    """Give the URL of a pooler in transaction mode, in front of a server's URL."""
    command, port = program("pgbouncer"), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with open(f"{folder}/pgbouncer.ini", "w") as file:
            file.write(
                f"[databases]\n* = host=127.0.0.1 port={urlsplit(server).port} user=postgres\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
            )
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen([command, file.name], user=user, stderr=log) as pooler,
        ):
            try:
                while not _is_listening(port):
                    assert pooler.poll() is None, os.pread(log.fileno(), 10_000, 0)
                    time.sleep(0.01)
                yield f"postgresql://postgres@127.0.0.1:{port}"
            finally:
                pooler.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def do_GET(self):
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.requests.append(self)
        reply = self.server.answer(self)
        if reply is ...:  # hang up
            return
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def http(answer):
    """`answer(request)` returns a body, or a status, headers and body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def redis():
    command, port = [program("redis-server"), "--bind", "127.0.0.1", "--save", ""], free_port()
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


NO_AWS_LOGIN = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}


def is_aws_setting(name):
    return name.startswith(("AWS_", "FSSPEC_S3"))


@contextmanager
def s3():
    """Start moto, and give the environment variables that send a client to it."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    variables = NO_AWS_LOGIN | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_listening(port):
                assert server.poll() is None, os.pread(log.fileno(), 10_000, 0)
                time.sleep(0.02)
            yield variables
        finally:
            server.kill()
