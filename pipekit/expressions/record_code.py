"""A builder for the source of a function over records.

A record's shape is the names of its fields, in order. What depends only on the shape, such as how
the record spells `price`, is worked out once for each shape, and not for each record.

Stages that only read fields skip even that look-up. They try each name as it is written, and turn
to the shape only for a record that spells it otherwise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from pipekit.core.code import Code, Owner
from pipekit.core.errors import DataError, show
from pipekit.core.expression import loose
from pipekit.values.fields import find_key, key_for, need_record

Resolver = Callable[[dict[Any, None]], Any]
"""Works something out from the names of a record's fields, and may add to those names."""

_MOST_SHAPES = 1_000
"""So many shapes are remembered, so that records with ever new fields cannot fill the memory."""


class _ShapeVariable(NamedTuple):
    """How a variable is worked out from a shape, and what it is, for a listing of the code."""

    resolve: Resolver
    meaning: str


class _Failed:
    """What could not be worked out for a record's shape. It fails if it is used, and only then."""

    def __init__(self, error: DataError) -> None:
        self.kind = type(error)
        self.message = str(error)

    def _fail(self, *arguments: Any) -> NoReturn:
        raise self.kind(self.message)

    # It stands for a key, a function or a list of keys, so the code needs no test before any use.
    __hash__ = _fail
    __call__ = _fail
    __iter__ = _fail


class _Shapes(dict[tuple[Any, ...], tuple[Any, ...]]):
    """For each shape of record, what some stages need to know of it, such as its spellings."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.wanted: dict[str, _ShapeVariable] = {}
        """The variables that are worked out, in the order of each shape's results."""
        self.reads = 0
        """How many of those are only the spellings of fields that are read."""

    @property
    def is_only_read(self) -> bool:
        """Whether the stages only read fields. Trying each name is then quicker than a look-up."""
        return self.reads == len(self.wanted)

    def either(self, *, by_shape: str, by_name: str = "") -> Callable[[], str]:
        """Return a line with two forms, of which one is chosen once all stages are written."""

        def chosen() -> str:
            return by_name if self.is_only_read else by_shape

        return chosen

    def unpacking(self, last_shape: str) -> str:
        """Return the line that sets all wanted variables, and remembers the shape."""
        if self.is_only_read:
            return ""
        variables = ", ".join(self.wanted)
        return f"{variables}, = {self.name}[tuple({last_shape} := [*item])]"

    def __missing__(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Work out the variables for a shape that is new."""
        if len(self) > _MOST_SHAPES:
            self.clear()
        fields = dict.fromkeys(shape)
        found = []
        for wanted in self.wanted.values():
            try:
                found.append(wanted.resolve(fields))
            except DataError as error:
                found.append(_Failed(error))
        return self.setdefault(shape, tuple(found))


def _new_key(fields: dict[Any, None], name: Any, *, is_exact: bool) -> Any:
    """Return the key under which a field is set, and add it for the stages that follow."""
    key = name if is_exact else key_for(fields, name)
    fields[key] = None
    return key


class RecordCode(Code):
    """Code that reads and sets the fields of the record in `item`."""

    def __init__(self) -> None:
        super().__init__()
        self.is_private = False
        """Nothing else holds `item`, so it can be changed in place."""
        self._stage_line = 0
        """The place in `lines` at which the current stage starts."""
        self._stage_depth = 0
        self._shapes: _Shapes | None = None
        """The look-up that serves `item`, until that is replaced."""
        self._values: dict[Any, str] = {}
        """The variable of each field that was read or set already, which saves reading it again."""

    def start_stage(self, index: int) -> None:
        super().start_stage(index)
        self._stage_line = len(self.lines)
        self._stage_depth = self.depth

    def legend(self) -> list[str]:
        comments = super().legend()
        for constant in self.constants.values():
            if isinstance(constant, _Shapes) and not constant.is_only_read:
                for variable, wanted in constant.wanted.items():
                    comments.append(f"# {variable} = {wanted.meaning}\n")
        return comments

    def keep_input(self) -> str:
        self.is_private = False
        return super().keep_input()

    def _owner_with(self, variable: str) -> Owner | None:
        """Return the current stage as the owner of lines at which a variable has its input."""
        if self.owner is None:
            return None
        return self.owner._replace(variable=variable)

    def for_shape(self, resolve: Resolver, hint: str, meaning: str) -> str:
        """Return a variable with what a function makes of the names of the record's fields.

        Neighbouring stages share one look-up for each record.
        """
        shapes = self._current_shapes()
        variable = self.variable(hint)
        shapes.wanted[variable] = _ShapeVariable(resolve, meaning)
        return variable

    def key(self, name: Any, find: Callable[[Any, Any], Any] = find_key) -> str:
        """Return a variable that holds the record's own spelling of a field."""
        meaning = f"the record's spelling of {show(name)}"
        return self.for_shape(lambda fields: find(fields, name), "key", meaning)

    def _current_shapes(self) -> _Shapes:
        """Return the look-up for the shape of `item`, and write it if there is none yet."""
        if self._shapes is None:
            self._shapes = _Shapes(self.variable("keys"))
            self._write_look_up(self._shapes)
        return self._shapes

    def _write_look_up(self, shapes: _Shapes) -> None:
        """Put the look-up at the start of the stage, where no branch can skip it."""
        self.constants[shapes.name] = shapes
        check = self.constant(need_record, "need_record")
        last_shape = self.variable("shape")
        owner = self._owner_with("item")
        depth = self._stage_depth
        self.lines[self._stage_line : self._stage_line] = [
            (depth, f"if type(item) is not dict: {check}(item)", owner),
            # Most records have the shape of the one before, and to compare saves hashing it.
            (depth, shapes.either(by_shape=f"if [*item] != {last_shape}:"), owner),
            (depth + 1, partial(shapes.unpacking, last_shape), owner),
        ]
        # This is the first line of the function's body, and so is outside any loop over items.
        no_shape_yet = shapes.either(by_shape=f"{last_shape} = None")
        self.lines.insert(1, (1, no_shape_yet, None))

    @property
    def is_unconditional(self) -> bool:
        """Whether the next line runs for every item that reaches the stage."""
        return self.depth == self._stage_depth

    def get(self, name: Any) -> str:
        """Return a variable that holds the value of a field."""
        if name in self._values:
            return self._values[name]
        key = self.key(name)
        value = self.variable()
        exact = self.constant(name, "name")
        shapes = self._current_shapes()
        respelled = f"{shapes.name}[tuple(item)][{shapes.reads}]"
        shapes.reads += 1
        line = shapes.either(
            by_shape=f"{value} = item[{key}]",
            by_name=f"{value} = item[{exact} if {exact} in item else {respelled}]",
        )
        self.late_line(line)
        if self.is_unconditional:
            self._values[name] = value
        return value

    def get_or_none(self, name: Any) -> str:
        """Return a variable that holds the value of a field, or None if the record lacks it."""
        return self.assign(f"item.get({self.key(name, key_for)})")

    def set(self, name: Any, value: str, *, is_exact: bool = False) -> None:
        """Set a new or existing field to the value of a variable."""
        key = self.key(name, partial(_new_key, is_exact=is_exact))
        self.edit()
        self.line(f"item[{key}] = {value}")
        # The same field may have been read under another spelling.
        for known in list(self._values):
            if loose(known) == loose(name):
                del self._values[known]
        if self.is_unconditional:
            self._values[name] = value

    def forget_values(self) -> None:
        """Note that any field may have changed, so that each must be read again."""
        self._values = {}

    def edit(self) -> None:
        """Make `item` a private copy, so that it can be changed in place."""
        if not self.is_private:
            self.line("item = {**item}")
        self.is_private = True

    def share(self) -> None:
        """Note that `item` was handed to code that may keep it."""
        self.is_private = False

    def replace(self, expression: str | None = None, *, fresh: bool = False) -> None:
        """Note that `item` has other fields now, or is another item. If `fresh`, it is private."""
        super().replace(expression)
        self.is_private = fresh
        self._shapes = None
        self.forget_values()


def dict_literal(pairs: Iterable[tuple[str, str]]) -> str:
    """Write a dict literal, which is twice as fast as `dict(zip())`."""
    entries = ", ".join(f"{key}: {value}" for key, value in pairs)
    return "{" + entries + "}"


def record_maker(names: Sequence[Any]) -> Callable[[Iterable[Any]], Iterator[Any]]:
    """Make a function that turns rows of cells into records with these names."""
    code = Code()
    pairs = [(code.constant(name), code.variable("cell")) for name in names]
    cells = "".join(f"{cell}, " for _, cell in pairs)
    record = dict_literal(pairs)
    code.line(f"def records(rows): return ({record} for ({cells}) in rows)")
    return code.build()


def reshaper(old: Iterable[Any], new: dict[Any, Any], *, in_place: bool) -> Callable[[Any], Any]:
    """Make a function that gives a record the fields of `new`, each from the one that it names."""
    kept = [name for name in old if name in new]
    dropped = [name for name in old if name not in new]
    only_drops = list(new) == list(new.values()) == kept
    code = Code()
    with code.block("def reshape(item):"):
        if only_drops and len(dropped) < len(kept):
            # To delete a few fields is quicker than to build a dict of the many others.
            code.line("pass" if in_place else "item = {**item}")
            for name in dropped:
                code.line(f"del item[{code.constant(name)}]")
            code.line("return item")
        else:
            pairs = []
            for name, source in new.items():
                key = code.constant(name)
                pairs.append((key, f"item[{code.constant(source)}]"))
            code.line(f"return {dict_literal(pairs)}")
    return code.build()
