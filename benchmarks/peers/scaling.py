"""Counting words with dask.bag, and as examples/word_count.py does."""


def with_bag(pattern):
    import dask.bag

    words = dask.bag.read_text(pattern).map(str.lower).map(str.split).flatten()
    for word, count in sorted(words.frequencies().compute(num_workers=2)):
        print(word, count, sep=",")


def with_fold(pattern):
    import operator
    from collections import Counter

    from pipekit.io import read_lines
    from pipekit.stages import fold, parallel

    def add_words(counts, line):
        counts.update(line.lower().split())
        return counts

    [counts] = parallel(
        read_lines(pattern) | fold(add_words, Counter(), combine=operator.iadd), 2
    ).stream()
    for word, count in sorted(counts.items()):
        print(word, count, sep=",")
