"""Count the words of many files: on one core, on processes and on a Dask cluster.

python examples/word_count.py ["texts/*.txt" [SCHEDULER_ADDRESS]]
"""

import operator
import sys
from collections import Counter
from pathlib import Path

from pipekit.io import read_lines
from pipekit.stages import fold, parallel


def add_words(counts, line):
    counts.update(line.lower().split())
    return counts


def main(files=str(Path(__file__).parent / "*.py"), cluster="dask"):
    counting = read_lines(files) | fold(add_words, Counter(), combine=operator.iadd)
    for name, pipeline in [
        ("serial", counting),
        ("processes", parallel(counting)),
        ("cluster", parallel(counting, executor=cluster)),
    ]:
        [counts] = pipeline.stream()
        print(f"{name}: {counts.total()} words, of which {len(counts)} differ")


if __name__ == "__main__":
    main(*sys.argv[1:])
