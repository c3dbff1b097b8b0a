"""A builder for the source of a function over records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from pipekit.core.code import Code
from pipekit.core.errors import DataError, show
from pipekit.core.expression import loose
from pipekit.values.fields import find_key, key_for, need_record

Resolver = Callable[[dict[Any, None]], Any]
"""Works something out from the names of a record's fields, and may add to those names."""


class _Failed:
    """What could not be worked out for a record's shape. It fails if it is used, and only then."""

    def __init__(self, error: DataError) -> None:
        self.kind, self.message = type(error), str(error)

    def __hash__(self, *arguments: Any) -> NoReturn:
        raise self.kind(self.message)

    __call__ = __iter__ = __hash__


class _Shapes(dict[tuple[Any, ...], tuple[Any, ...]]):
    """For each shape of record, what some stages need to know of it, such as its spellings."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.wanted: dict[str, tuple[Resolver, str]] = {}
        """For each variable: how it is worked out, and what it is."""
        self.reads = 0
        """How many of those are only the spellings of fields that are read."""

    def either(self, by_shape: str | Callable[[], str], by_name: str) -> Callable[[], str]:
        """Choose a line once all stages are written. To read a field, its own name is quicker."""

        def line() -> str:
            if self.reads == len(self.wanted):
                return by_name
            return by_shape if isinstance(by_shape, str) else by_shape()

        return line

    def __missing__(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(self) > 1_000:
            self.clear()
        fields, found = dict.fromkeys(shape), []
        for resolve, _ in self.wanted.values():
            try:
                found.append(resolve(fields))
            except DataError as error:
                found.append(_Failed(error))
        return self.setdefault(shape, tuple(found))


def _new_key(fields: dict[Any, None], name: Any, *, is_exact: bool) -> Any:
    fields[key := name if is_exact else key_for(fields, name)] = None
    return key


class RecordCode(Code):
    """Code that reads and sets the fields of the record in `item`."""

    def __init__(self) -> None:
        super().__init__()
        self.is_private = False
        """Nothing else holds `item`, so it can be changed in place."""
        self._stage_start = (0, 0)
        self._keys: _Shapes | None = None
        self._values: dict[Any, str] = {}

    def start_stage(self, index: int) -> None:
        super().start_stage(index)
        self._stage_start = len(self.lines), self.depth

    def legend(self) -> list[str]:
        by_shape = [
            f"# {variable} = {meaning}\n"
            for keys in self.constants.values()
            if isinstance(keys, _Shapes) and keys.reads < len(keys.wanted)
            for variable, (_, meaning) in keys.wanted.items()
        ]
        return super().legend() + by_shape

    def keep_input(self) -> None:
        """Keep the stage's input for its errors, as it may fail after it has changed `item`."""
        given = self.assign("item", "given")
        self.owner = self.owner and self.owner._replace(variable=given)
        self.is_private = False

    def for_shape(self, resolve: Resolver, hint: str, meaning: str) -> str:
        """Return a variable with what a function makes of the names of the record's fields.

        Neighbouring stages share one look-up for each record.
        """
        if self._keys is None:
            self._keys = self._look_up_keys()
        variable = self.variable(hint)
        self._keys.wanted[variable] = resolve, meaning
        return variable

    def key(self, name: Any, find: Callable[[Any, Any], Any] = find_key) -> str:
        """Return a variable that holds the record's own spelling of a field."""
        meaning = f"the record's spelling of {show(name)}"
        return self.for_shape(lambda fields: find(fields, name), "key", meaning)

    def _look_up_keys(self) -> _Shapes:
        """Put the look-up at the start of the stage. It runs only when the shape changes."""
        keys, (at, depth) = _Shapes(self.variable("keys")), self._stage_start
        self.constants[keys.name], check = keys, self.constant(need_record, "need_record")
        last, owner = self.variable("shape"), self.owner and self.owner._replace(variable="item")
        look_up = f"{keys.name}[tuple({last} := [*item])]"
        self.lines[at:at] = [
            (depth, f"if type(item) is not dict: {check}(item)", owner),
            (depth, keys.either(f"if [*item] != {last}:", ""), owner),
            (depth + 1, keys.either(lambda: f"{', '.join(keys.wanted)}, = {look_up}", ""), owner),
        ]
        self.lines.insert(1, (1, keys.either(f"{last} = None", ""), None))
        return keys

    @property
    def is_unconditional(self) -> bool:
        """Whether the next line runs for every item that reaches the stage."""
        return self.depth == self._stage_start[1]

    def get(self, name: Any) -> str:
        """Return a variable that holds the value of a field."""
        if name in self._values:
            return self._values[name]
        key, value, exact = self.key(name), self.variable(), self.constant(name, "name")
        keys = self._keys
        assert keys is not None
        found = f"{keys.name}[tuple(item)][{keys.reads}]"
        keys.reads += 1
        by_name = f"{value} = item[{exact} if {exact} in item else {found}]"
        self.lines.append((self.depth, keys.either(f"{value} = item[{key}]", by_name), self.owner))
        if self.is_unconditional:
            self._values[name] = value
        return value

    def get_or_none(self, name: Any) -> str:
        return self.assign(f"item.get({self.key(name, key_for)})")

    def set(self, name: Any, value: str, *, is_exact: bool = False) -> None:
        """Set a new or existing field to the value of a variable."""
        key = self.key(name, partial(_new_key, is_exact=is_exact))
        self.edit()
        self.line(f"item[{key}] = {value}")
        self._values = {k: v for k, v in self._values.items() if loose(k) != loose(name)}
        if self.is_unconditional:
            self._values[name] = value

    def forget_values(self) -> None:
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
        self._keys, self.is_private, self._values = None, fresh, {}


def _literal(pairs: Iterable[tuple[str, str]]) -> str:
    """Write a dict literal, which is twice as fast as `dict(zip())`."""
    return f"{{{', '.join(f'{key}: {value}' for key, value in pairs)}}}"


def record_maker(names: Sequence[Any]) -> Callable[[Iterable[Any]], Iterator[Any]]:
    """Make a function from rows to records."""
    code = Code()
    pairs = [(code.constant(name), code.variable("cell")) for name in names]
    cells = "".join(f"{cell}, " for _, cell in pairs)
    code.line(f"def records(rows): return ({_literal(pairs)} for ({cells}) in rows)")
    return code.build()


def reshaper(old: Iterable[Any], new: dict[Any, Any], *, in_place: bool) -> Callable[[Any], Any]:
    """Make a function that gives a record the fields of `new`, each from the one that it names."""
    code, kept = Code(), [name for name in old if name in new]
    gone = [name for name in old if name not in new]
    with code.block("def reshape(item):"):
        if [*new] == [*new.values()] == kept and len(gone) < len(kept):
            code.line("pass" if in_place else "item = {**item}")
            for name in gone:
                code.line(f"del item[{code.constant(name)}]")
            code.line("return item")
        else:
            pairs = [(code.constant(a), f"item[{code.constant(b)}]") for a, b in new.items()]
            code.line(f"return {_literal(pairs)}")
    return code.build()
