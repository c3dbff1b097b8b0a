"""What a stage can declare about itself and its settings. The engine knows nothing else of it.

Each default assumes the worst, so a function that declares nothing is safe. docs/connectors.md
describes the traits of connectors, and docs/extending.md the others.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

Kind = Literal["map", "filter", "expand", "stream", "source", "sink"]
ITEM_KINDS: tuple[Kind, ...] = ("map", "filter", "expand")
"""The kinds of stage that handle one item at a time."""


class Role(Enum):
    """What a setting means. Put it in the setting's annotation: `Annotated[str, Role.SQL]`."""

    FIELD = "names of fields: a text, a list of texts, or the keys of a dict or of the keywords"
    CONDITION = "an expression or a function that says yes or no of an item"
    FUNCTION = "a function that the stage calls, and that may be async"
    SAME_ITEMS = "a pipeline that is given the stage's own items"
    STREAM = "the name of the one stream that the stage's pipeline is for"
    PATH = "the path of a file"
    GLOB = "the path of a file, or a pattern for several"
    URL = "a URL"
    URL_PATH = "a URL, or the part of one that follows a base"
    COMMAND = "a command line"
    SQL = "SQL"
    SQL_PARAMS = "the values that are bound to a query"
    TABLE = "the name of a table"
    TABLE_SCHEMA = "the name of the database schema that holds the table"
    PATTERN = "a regular expression"
    REPLACEMENT = "the replacement for a regular expression"
    URL_PARAMS = "the parameters of a request's URL"
    BODY = "the body of a request"
    PAGING = "how a source finds its next page"
    ROOT = "the path within a document at which the records are"
    SENT = "other values that are sent to a service, such as headers"
    TEMPLATE = "text in which the stage fills in each {field}"
    SEPARATOR = "the text with which the stage joins the names of nested fields"
    SECRET = "a secret"
    METHOD = "how a connector reads or writes, and not where, so no bookmark depends on it"
    BOOKMARK = "the name that the user gives to a source's bookmark"


@dataclass(frozen=True)
class Traits:
    """The options of `@stage`. An option that is a function is called with the stage's settings."""

    # Its settings.
    expressions: tuple[str, ...] = ()
    """The settings that take an expression."""
    pipelines: tuple[str, ...] = ()
    """The settings that take a pipeline."""
    secrets: tuple[str, ...] | None = None
    """The settings that are secret. By default, that is judged by their names."""
    check: Callable[..., object] | None = None
    """Raises `ValueError` if the settings do not go together."""
    bind: Callable[..., tuple[tuple[Any, ...], dict[str, Any]]] | None = None
    """Takes the binder, the arguments and the keywords, and returns those that the stage gets."""
    varies: Callable[..., Mapping[str, Any]] | None = None
    """Gives the traits that are different with these settings, by their names."""

    # What it does.
    pure: bool = False
    """It has no effects, changes none of its arguments, and its result depends only on them."""
    remember: bool = True
    """A run reuses its results if it is pure. Set it False if a call is as quick as a look-up."""
    mutates: bool = True
    """It may change an item that it is given, or one that it has handed on."""
    effects: Callable[..., bool] | bool | None = None
    """It reaches outside the pipeline, so untrusted text must not use it."""
    unrepeatable: Callable[..., bool] | bool = False
    """Each call sends a request that may cost money or have effects, so it is never tried out."""
    why_not_remote: Callable[..., str | None] | None = None
    """Gives the reason why it cannot run on a remote cluster, if these settings have one."""
    counters: tuple[str, ...] = ()
    """The names of its counters in `binder.tally`. Each run binds such a stage anew."""
    memory: Callable[[], Any] | None = None
    """Makes an object that the stage keeps between runs, one in each process.

    `bind` gets that object as a fourth argument.
    """
    inverse: Callable[..., Any] | None = None
    """The function that undoes it."""

    # How a stream stage takes its items.
    stepwise: bool = False
    """It hands on each item before it takes the next."""
    gathers: bool = False
    """It reads all items before it hands on any."""
    may_stop: bool = True
    """It may end before its input does."""
    reads_ahead: bool = False
    """It takes many items before it hands on the first, so they need not come one by one."""
    restarts: bool = False
    """With `commit_every`, its input may end before each commit, and it is then called again."""
    splits: bool | None = None
    """One item may become several. None says that this is not known."""
    state: Literal["call", "instance", "none"] = "call"
    """Where it keeps what it knows of earlier items."""
    keeps: Callable[..., slice] | None = None
    """Gives the slice of the items that it hands on, if it picks them by position alone."""

    # What it does to fields.
    fields: Callable[..., Any] | None = None
    """Takes the names of the fields, or None, and returns the names afterwards."""
    schema: Callable[..., Any] | None = None
    """Takes a `Schema`, and returns the one afterwards."""
    may_lack: Literal["some", "all"] | None = None
    """How many of a run's records may lack the fields that its `operations` name."""
    spelling: Callable[..., Any] | None = None
    """Gives the `Question` that a conversion asks about how its column writes numbers or dates."""
    keeps_spelling: bool = False
    """With no positional setting, it leaves the spelling of a numeral or a date as it is."""
    reads_numerals: bool = False
    """It reads text as numbers, so a file must come with a sample that shows their spelling."""

    # Quicker forms of it.
    operations: Callable[..., Sequence[Any]] | None = None
    """Gives the operations that it consists of, which work on records and on tables."""
    on_table: Callable[..., Any] | None = None
    """Does to a whole `Table` what the stage does to each record."""
    inline: Callable[..., str] | None = None
    """Takes the code being generated, the bound stage and a variable, and writes its own call."""
    as_expression: Callable[..., Any] | None = None
    """Gives the expression that takes its place, where it is given to a setting that takes one."""

    # Connectors, and other stages that take part in the run.
    takes_run: bool = False
    """It gets its `Context` in place of the item."""
    container: bool = False
    """It only routes items through its pipelines, and has no number and no counts of its own."""
    split: Callable[..., Any] | None = None
    """Gives the settings of each piece of a source, so that workers can read them."""
    find: Callable[[str], list[str]] | None = None
    """Takes a source's glob, and gives its files, where plain matching would not find them."""
    plans_upstream: bool = False
    """A container also plans the source before it, so that workers can read that in pieces."""
    resumes: bool | None = None
    """A source keeps a bookmark in the run's state. None says that it may."""
    upserts: Callable[..., bool] | None = None
    """Tells whether a sink overwrites a record that comes again, so that a source may repeat it."""
    prints: Callable[..., bool] | bool = False
    """A sink stores nothing, so that a source may repeat records."""
    one_header: Callable[..., bool] | bool = False
    """All records of a source have the same fields."""
    gives: Literal["tables", "records"] | None = None
    """What a source, a container or a stage that gathers hands on."""
    takes_tables: bool = False
    """A sink works on columns. This only changes what `explain` says."""
    remark: Callable[..., str] | None = None
    """Gives a line for `explain` to add."""

    @property
    def reuses_results(self) -> bool:
        """Whether a run remembers its results. A stage that holds others leaves that to them."""
        holds_stages = self.operations or self.expressions or self.pipelines
        return self.pure and self.remember and not (holds_stages or self.stepwise or self.gathers)

    @property
    def may_mutate(self) -> bool:
        """Whether it may change an item. A pure stage never does."""
        return self.mutates and not self.pure


UNDECLARED = Traits()
QUICK = Traits(pure=True, remember=False)
"""The traits of a pure function that is too quick for remembering its results to pay."""


def unchanged(schema: Any, /, *settings: Any, **named: Any) -> Any:
    """Return a schema as it is. It is the `schema=` of a stage that changes no field."""
    return schema
