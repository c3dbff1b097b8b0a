"""A POST for each record, rules, `max_by` and the joins, each beside a plain script."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.orders import csv_file
from benchmarks.peers import requests_and_rules as plain
from benchmarks.timing import ENVIRONMENT, race, ratio
from pipekit import Pipeline

ROWS = int(os.environ.get("TABLE_ROWS", 200_000))
POSTS = 2_000
JOBS = {
    "convert(day=date) | derive(due=add_months(day, 3))": plain.add_months,
    'where(matches(product, "[0-4]$"))': plain.matches,
    'convert(price=float) | aggregate(by="product", top=max_by(customer, price))': plain.max_by,
    'join(read_csv("products.csv"), on="product", how="semi")': plain.semi_join,
    'join(read_csv("products.csv"), on="product", how="full")': plain.full_join,
}


def beside_a_script(path, steps, job):
    pipeline = Pipeline.parse(f'read_csv("{path}") | {steps} | write_csv("pipekit")', trusted=True)
    contenders = {
        "pipekit": pipeline.run,
        "script": lambda: plain.write("script", job(plain.read(path))),
    }
    times = race(steps, contenders, rounds=3, result=lambda name: Path(name).read_text())
    ratio("time, to the script", times["pipekit"] / times["script"], at_most=1.2)


def posts():
    command = sys.executable, "-c", f"from {plain.__name__} import serve; serve()"
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT) as server:
        try:
            base = f"http://127.0.0.1:{int(server.stdout.readline())}"
            body = '{"prompt": "Summarise: {note}", "n": "{qty}"}'
            steps = f'fetch("/summaries", "summary", "text", base="{base}", json={body})'
            beside_a_script(csv_file(POSTS), steps, partial(plain.post, base=base))
        finally:
            server.kill()


def rules():
    products = ({"product": f"SKU-{n:05}", "maker": f"M{n % 90}"} for n in range(2_500, 7_500))
    plain.write("products.csv", products)
    for steps, job in JOBS.items():
        beside_a_script(csv_file(ROWS), steps, job)


def main():
    posts()
    rules()
