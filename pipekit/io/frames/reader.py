"""The source that reads a DataFrame."""

from collections.abc import Iterator
from typing import Annotated, Any

from pipekit import Part, stage
from pipekit.plugin import Context, Method, Nanoseconds, is_frame, parts_from_arrow


def _check_frame(frame: Any) -> Any:
    if not (is_frame(frame) or hasattr(type(frame), "__arrow_c_stream__")):
        raise ValueError(
            "it has no Arrow stream\n"
            "give a DataFrame, a relation or a table; for a LazyFrame, call .collect() first"
        )
    return frame


@stage(kind="source", takes_run=True, mutates=False, resumes=False, gives="tables", one_header=True)
def read_frame(
    context: Context,
    frame: Annotated[Any, _check_frame],
    *,
    nanoseconds: Method[Nanoseconds] = "keep",
) -> Iterator[Part]:
    """Read the rows of anything with an Arrow stream: pandas, polars, DuckDB or pyarrow.

    A frame that is given to `run` or `stream` is read in the same way. `nanoseconds="drop"` cuts
    times to microseconds, which is all that Python holds.

    >>> frame = derive(n=1).run([{"name": "Ann"}]).to_arrow()
    >>> list(read_frame(frame).stream())
    [{'name': 'Ann', 'n': 1}]
    """
    return parts_from_arrow(frame, nanoseconds)
