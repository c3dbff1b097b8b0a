"""The two ways in which the rows of a table pass through the user's code, and stay a table."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipekit.core.copies import IMMUTABLE
from pipekit.core.errors import DataError
from pipekit.core.loops import Failed, LoopWriter, Probes
from pipekit.core.stage import Bound
from pipekit.expressions.inliner import Inliner
from pipekit.expressions.record_code import dict_literal
from pipekit.runtime.stretches import Loop, Odd, Pace, Passed, Rows, write_loop
from pipekit.tables.columns import TEXT, Column
from pipekit.tables.operations import Keep, Set
from pipekit.tables.table import Table
from pipekit.values.fields import find_key, key_for

_MOST_HEADERS = 64
_MOST_FIELDS = 500
"""A loop has a variable for each field that it uses, so wider records are not worth one."""
_MOST_ODD = 8
_ROWS_FOR_EACH_ODD = 200
"""With more odd results than that, and a few, the records do not keep one shape."""

Names = tuple[Any, ...]


class _Compiled(NamedTuple):
    """A loop for one header, the columns that it reads, and where each field of a result is."""

    loop: Loop
    inputs: list[Any]
    fields: dict[Any, "int | _Unchanged"]
    """A number is a place among the loop's outputs."""


class _Unchanged(NamedTuple):
    """The column of this name in the table that was given."""

    name: Any


class Stretch:
    """Some stages of a group, from the one at `first` on, as loops over the rows of tables."""

    def __init__(self, stages: Sequence[Bound], first: int, probes: Probes) -> None:
        self.stages = stages
        self.first = first
        self.end = first + len(stages)
        self.probes = probes
        self._compiled: dict[Names, _Compiled | None] = {}

    def _compile(self, names: Names) -> _Compiled | None:
        raise NotImplementedError

    def _for_header(self, table: Table) -> _Compiled | None:
        names = tuple(table.columns)
        if not names:
            return None
        if names not in self._compiled:
            if len(self._compiled) >= _MOST_HEADERS:
                self._compiled.clear()
            self._compiled[names] = self._compile(names)
        return self._compiled[names]

    def passes(self, table: Table, pace: Pace, observer: Any) -> Iterator[tuple[Passed, Table]]:
        """Yield what becomes of a table's rows, a few at a time. It may leave the last ones."""
        compiled = self._for_header(table)
        if compiled is None:
            return
        if table.records:  # a view of dicts: the user's code must get those, and not new ones
            return
        columns = [table.columns[name] for name in compiled.inputs]
        if not all(column.types <= IMMUTABLE for column in columns):
            return  # a function could change a cell, and so the table
        rows = Rows([column.values for column in columns])
        while compiled and rows.left():
            passed = pace.advance(compiled.loop, rows, observer)
            result = _result(table, compiled, passed)
            yield self._completed(passed, table), result
            compiled = self._for_header(table)

    def _completed(self, passed: Passed, table: Table) -> Passed:
        """Finish what a loop has left to do about its stop."""
        return passed


def _result(table: Table, compiled: _Compiled, passed: Passed) -> Table:
    """Make the table of the kept rows. A column that is unchanged stays as the source gave it."""
    given: Table = table[passed.start : passed.end]
    if passed.kept:
        given = given.take(passed.kept)
    columns = {
        name: given.columns[place.name]
        if isinstance(place, _Unchanged)
        else Column(passed.outputs[place])
        for name, place in compiled.fields.items()
    }
    return Table(columns, len(given))


def uses_only_fields(bound: Bound) -> bool:
    """Tell a stage that only sets fields or drops records, by expressions of named fields."""
    make_operations = bound.stage.traits.operations
    if not make_operations:
        return False
    operations = bound.ask(make_operations)
    return all(type(one) in (Set, Keep) and not one.why_not_on_tables for one in operations)


class _FieldCode(Inliner):
    """Code in which each field of a known header is a variable, and no record is built."""

    def __init__(self, names: Names) -> None:
        super().__init__()
        self.fields = dict.fromkeys(names)
        self.inputs: dict[Any, str] = {}
        """The variable of each column that is read."""
        self.changed: dict[Any, str] = {}
        """The variable of each field that was set so far."""
        self.changed_before: dict[int, dict[Any, str]] = {}
        """A copy of `changed` from the start of each stage, by the stage's index."""

    def start_stage(self, index: int) -> None:
        super().start_stage(index)
        self.changed_before[index] = dict(self.changed)

    def get(self, name: Any) -> str:
        key = find_key(self.fields, name)
        if key in self.changed:
            return self.changed[key]
        return self.inputs.setdefault(key, self.variable("cell"))

    def get_or_none(self, name: Any) -> str:
        return self.get(name) if key_for(self.fields, name) in self.fields else self.assign("None")

    def set(self, name: Any, value: str, *, is_exact: bool = False) -> None:
        key = name if is_exact else key_for(self.fields, name)
        self.fields[key] = None
        self.changed[key] = value


class _FieldWriter(LoopWriter):
    """Gives a failure, in place of its item, the fields that earlier stages of the loop had set."""

    code: _FieldCode

    def failure(self, error: Exception, variables: dict[str, Any]) -> Failed:
        failed = super().failure(error, variables)
        variables = self.code.constants | variables
        changed = self.code.changed_before[failed.stage].items()
        return failed._replace(item={key: variables[variable] for key, variable in changed})


class OnFields(Stretch):
    """Calls functions of fields. Only the columns that they are given become Python values."""

    def _compile(self, names: Names) -> _Compiled | None:
        code = _FieldCode(names)

        def target() -> str:
            code.inputs = code.inputs or {names[0]: "cell"}  # something must count the rows
            return ", ".join(code.inputs.values())

        def finish() -> list[str]:
            return [code.copied(code.assign(value), "copier") for value in code.changed.values()]

        try:
            writer = _FieldWriter(self.stages, self.probes, self.first, code)
            loop = write_loop(writer, target, start=lambda: None, finish=finish)
        except DataError:  # a field is missing, which is said for the first record that needs it
            return None
        fields: dict[Any, int | _Unchanged] = {name: _Unchanged(name) for name in names}
        fields |= {name: place for place, name in enumerate(code.changed)}
        return _Compiled(loop, list(code.inputs), fields)

    def _completed(self, passed: Passed, table: Table) -> Passed:
        if not isinstance(passed.stop, Failed):
            return passed
        record = table[passed.end]
        failed = passed.stop._replace(item=record | passed.stop.item, entered=record)
        return passed._replace(stop=failed)


class OnRecords(Stretch):
    """Calls functions of whole records, and learns from the results which fields they change.

    The loop expects each result to have the same fields as the last, and to leave the same ones
    unchanged. Any other result is `Odd`, and the loop is then written anew for that shape.
    """

    def __init__(self, stages: Sequence[Bound], first: int, probes: Probes) -> None:
        super().__init__(stages, first, probes)
        self._names: list[Any] | None = None
        self._changed: set[Any] = set()
        self._rows = 0
        self._odd = 0

    def _compile(self, names: Names) -> _Compiled | None:
        is_erratic = self._odd > _MOST_ODD + self._rows / _ROWS_FOR_EACH_ODD
        if is_erratic or max(len(names), len(self._names or ())) > _MOST_FIELDS:
            return None
        writer = LoopWriter(self.stages, self.probes, self.first)
        code = writer.code
        cells = {name: code.variable("cell") for name in names}
        results = {name: code.variable("result") for name in self._names or ()}
        changed = [name for name in results if name in self._changed or name not in cells]
        unchanged = [name for name in results if name not in changed]

        def start() -> None:
            code.line(f"item = {dict_literal((code.constant(key), cells[key]) for key in names)}")

        def finish() -> list[str]:
            code.line("if type(item) is not dict: return Odd(item)")
            code.line(f"if [*item] != {code.constant(self._names, 'names')}: return Odd(item)")
            code.line(f"[{', '.join(results.values())}] = item.values()")
            for name in unchanged:
                code.line(f"if {results[name]} is not {cells[name]}: return Odd(item)")
            return [code.copied(results[name], "copier") for name in changed]

        loop = write_loop(writer, lambda: ", ".join(cells.values()), start, finish)
        fields: dict[Any, int | _Unchanged] = {name: _Unchanged(name) for name in results}
        fields |= {name: place for place, name in enumerate(changed)}
        return _Compiled(loop, list(names), fields)

    def passes(self, table: Table, pace: Pace, observer: Any) -> Iterator[tuple[Passed, Table]]:
        # A record does not tell an int32 from an int64, so only text stays as Arrow has it.
        columns = {
            name: column if column.types == TEXT else Column(column.values, column.types)
            for name, column in table.columns.items()
        }
        return super().passes(Table(columns, len(table), table.records), pace, observer)

    def _completed(self, passed: Passed, table: Table) -> Passed:
        self._rows += passed.end - passed.start
        if isinstance(passed.stop, Odd):
            # These are the very objects that the loop was given. `table[row]` may make new ones.
            record = {name: column.values[passed.end] for name, column in table.columns.items()}
            self._learn(passed.stop.item, record)
        return passed

    def _learn(self, result: Any, record: dict[Any, Any]) -> None:
        self._odd += 1
        self._compiled.clear()
        if type(result) is dict and set(map(type, result)) == {str}:
            self._names = list(result)
            self._changed |= {name for name in record if result.get(name) is not record[name]}
