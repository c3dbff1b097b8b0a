"""Rows with a key, and a way to run text on them, for the tests of groups and of joins."""

from pathlib import Path

from hypothesis import strategies as st

from pipekit import Pipeline, stage

ROWS = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", ""]), st.integers(0, 5) | st.none()), max_size=60
)


def run(text, items=None, **sources):
    use = {name: stage(lambda rows=rows: rows, kind="source") for name, rows in sources.items()}
    return Pipeline.parse(text, use=use, trusted=True).run(items).items


def save(rows):
    lines = (f"{place},{key},{'' if n is None else n}\n" for place, (key, n) in enumerate(rows))
    Path("a.csv").write_text("id,k,n\n" + "".join(lines))
    return 'read_csv("a.csv", skip=0) | convert(id=int, n=int)'
