"""What travels to worker processes and back."""

import decimal
import operator
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from pipekit import (
    PipelineError,
    StageError,
)
from pipekit.io import read_csv
from pipekit.stages import (
    fold,
    parallel,
    pluck,
    to_int,
)
from tests.processes import pipekit


def test_only_results_travel(monkeypatch):
    Path("a.csv").write_text("n\n1\n2\n")
    monkeypatch.setattr("pipekit.io.csv.reader.open_csv", None)  # here, and not in a worker
    p = read_csv("*.csv") | pluck("n") | to_int | fold(operator.add, 0, combine=operator.add)
    assert parallel(p, 1).run().items == [3]


def test_what_cannot_be_sent_is_an_error_that_names_the_stage():
    lock = threading.Lock()

    def locking(item):
        return lock.locked()

    with pytest.raises(PipelineError, match="stage 2, locking, cannot be sent"):
        parallel([str, locking]).run([1])
    with pytest.raises(StageError, match="(?s)str, failed on record 2.*cannot be sent"):
        parallel(str, 1).run([1, lock])
    with pytest.raises(StageError, match="(?s)lambda, failed on record 2.*cannot be sent back"):
        parallel(lambda n: n or threading.Lock(), 1).run([1, 0])


@pytest.mark.parametrize("executor", ["processes", "dask"])
def test_a_script_needs_no_main_guard(executor):
    Path("script.py").write_text(
        "from pipekit.stages import parallel\nprint('top')\nk = 2\n"
        f"print(parallel(lambda n: n * k, 1, {executor!r}).run([1, 2]).items)"
    )
    assert (
        subprocess.check_output([sys.executable, "script.py"], text=True, timeout=60)
        == "top\n[2, 4]\n"
    )


def test_a_workers_traceback_shows_the_users_line():
    Path("mine.py").write_text("def boom(text):\n    return 1 / 0\n")
    assert "return 1 / 0" in pipekit("run", "-u", "mine", "parallel(boom, 1)", stdin="a\n").stderr


def test_the_decimal_context_travels():
    with decimal.localcontext(prec=3):
        assert parallel(lambda n: decimal.Decimal(n) / 3, 1).run([2]).items == [
            decimal.Decimal("0.667")
        ]


def test_a_class_that_comes_back_from_a_worker_keeps_its_own_globals():
    Path("script.py").write_text(
        "from pipekit.stages import parallel\nRATE = 1\n"
        "class Row:\n    def rate(self): return RATE\n"
        "[row] = parallel(lambda n: Row(), 1).run([0]).items\n"
        "RATE = 100\nprint(type(row) is Row, Row().rate())"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "True 100\n"
