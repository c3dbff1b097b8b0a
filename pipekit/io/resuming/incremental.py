"""The source that lets only new records through."""

import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain
from typing import Annotated, Any

from pipekit.decorator import stage
from pipekit.engine.flow import Link, connect
from pipekit.engine.run import Step
from pipekit.io.resuming.bookmark import Bookmark
from pipekit.io.resuming.watermark import Watermark
from pipekit.language.write import label
from pipekit.model.errors import PipelineError
from pipekit.model.marks import Flow, Span
from pipekit.model.stage import Chain, Definition, Stage, Texts, listed
from pipekit.stages.settings import SourcePipeline


def _span(lookback: Any) -> Any:
    number = lookback.total_seconds() if isinstance(lookback, timedelta) else lookback or 0
    if isinstance(number, str) or number < 0:
        raise ValueError("it is a number from 0 up, in seconds for times")
    return lookback


def _asking_for(source: Stage, param: str, value: Any) -> Stage:
    """The source with the bookmark among its `params`, or as its setting of that name."""
    bound = source.definition.settings.bind(*source.args, **dict(source.kwargs))
    settings = bound.arguments
    if "params" in bound.signature.parameters:
        settings["params"] = {param: value, **(settings.get("params") or {})}
        settings["params"] |= {} if value is None else {param: value}
        value = settings["params"][param]
    elif param not in bound.signature.parameters:
        raise PipelineError(
            f"{label(source)} has no params= and no setting {param}, to take the bookmark"
            "\nleave out param="
        )
    elif value is not None:
        settings[param] = value
    if isinstance(settings.get("query"), str):
        settings["query"] = _from_the_bookmark(settings["query"], param, is_first=value is None)
    return Stage(source.definition, bound.args, tuple(bound.kwargs.items()), source.alias)


def _from_the_bookmark(query: str, param: str, *, is_first: bool) -> str:
    """`> :since` would hide the rows that tie with the bookmark, and with none, all rows."""
    name = re.escape(param)
    place = rf"(?::{name}\b|%\({name}\)s)"
    if not re.search(place, query):
        raise PipelineError(
            f"the query does not use :{param}\nadd a condition such as updated_at >= :{param}"
        )
    if not is_first:
        query = re.sub(
            rf"(?<![<>-])>(\s*(?:coalesce\s*\(\s*)?{place})", r">=\1", query, flags=re.IGNORECASE
        )
        return re.sub(rf"({place}\s*)<(?![=>])", r"\1<=", query)
    if re.search(rf"coalesce\s*\(\s*{place}|{place}(::\w+)?\s+is\s+null", query, re.IGNORECASE):
        return query
    condition = rf'(\b(?:where|and|or)[\s(]+)[\w."]++\s*>=?\s*{place}(?:::\w++)?+(?!\s*[-+*/|])'
    query = re.sub(condition, r"\g<1>1 = 1", query, flags=re.IGNORECASE)
    if re.search(place, query):
        raise PipelineError(
            f"on the first run :{param} is NULL, so this query would find nothing\n"
            f'give the source a value to start from, as in params={{"{param}": "2000-01-01"}}'
        )
    return query


@stage(kind="source", takes_run=True, pipelines=("source",))
def incremental(
    step: Step,
    source: SourcePipeline,
    by: str,
    key: Texts = None,
    param: str | None = None,
    lookback: Annotated[Any, _span] = None,
    *,
    name: str | None = None,
) -> Link:
    """Let through the records of `source` that are new since the last run, by the field `by`.

    `key` tells apart records that tie; without it, all fields do. `param` passes the bookmark
    to the source. `lookback`, in seconds for times, reads again a window for late records.

    >>> _ = write_jsonl("log.jsonl").run([{"at": 1}])
    >>> new = incremental(read_jsonl("log.jsonl"), by="at")
    >>> new.run(state="state.json").items, new.run(state="state.json").items
    ([{'at': 1}], [])
    """
    run, endless = step.run, bool(step.run.options.commit_every)
    if run.state is None and not run.options.dry_run:
        raise PipelineError(
            "incremental needs a place for its bookmark\nrun it with state= (--state)"
        )
    step.stand_aside()
    run.outputs.adds_only = (
        'an incremental source has only the new records\nuse mode="append", or upsert'
    )
    if not endless:
        run.single_commit = "the bookmark is known only at the end"
    bookmark = Bookmark(step, source[:1], name, by)
    stored = bookmark.load()
    watermark = Watermark(by, listed(key), lookback or 0, stored, in_order=endless)
    first = _asking_for(source[0], param, watermark.start) if param else source[0]
    only_new = Stage(Definition(watermark.is_new, "filter"), alias="incremental")
    link = connect(run, Chain([first, *source[1:], only_new]))

    def reach() -> Iterator[Any]:
        if watermark.newest is not None:
            run.reach(bookmark.at(watermark.stored()))
        yield from ()

    def flow(nothing: Flow) -> Flow:
        for span in link(nothing):
            yield Span(span.layout, chain(span.pairs, reach())) if endless else span
        yield from reach()

    return flow
