"""Real Singer programs. Their pins conflict, so each gets an environment of its own in .peers/."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

FOLDER = Path(__file__).parent.parent.parent / ".peers"
INSTALLS = {
    # Its own pin, psycopg2 2.8.5, does not compile on Python 3.11.
    "singer-target-postgres": [
        ["--no-deps", "singer-target-postgres==0.2.4"],
        ["arrow==0.15.5", "singer-python==5.9.0", "psycopg2-binary>=2.9.9", "setuptools<81"],
    ],
    "meltanolabs-target-postgres": [["meltanolabs-target-postgres==0.8.1"]],
    "meltanolabs-tap-postgres": [["meltanolabs-tap-postgres==0.10.0"]],
    "target-jsonl": [["target-jsonl==0.1.4"]],
    "singer-python": [["singer-python==6.8.0"]],
}


def program(package, name):
    """The path of a peer's command, which is installed on first use."""
    home = FOLDER / package
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        for words in INSTALLS[package]:
            subprocess.run([home / "bin/pip", "install", "-q", *words], check=True)
        (home / "ready").touch()
    return str(home / "bin" / name)


def meltano_config(url):
    parts = urlsplit(url)
    return {
        "host": parts.hostname,
        "port": parts.port,
        "database": parts.path[1:],
        "user": parts.username,
        "password": "none",
    }


def target(package, url=None):
    """The command of a target, with its config in the current folder."""
    if package == "target-jsonl":
        name, config = package, {"destination_path": ".", "do_timestamp_file": False}
    elif package == "singer-target-postgres":
        keys = meltano_config(url) | {"username": "postgres"}
        config = {f"postgres_{key}": value for key, value in keys.items() if key != "user"}
        name, config = "target-postgres", config | {"disable_collection": True}  # no usage reports
    else:
        name, config = "target-postgres", meltano_config(url) | {"default_target_schema": "public"}
    Path("target.json").write_text(json.dumps(config))
    return [program(package, name), "--config", "target.json"]
