"""What `read_files` does with the parts of a plug-in's reader."""

from collections import OrderedDict
from itertools import count
from pathlib import Path

import pytest

from pipekit import DataError, Part, StageError, stage
from pipekit.plugin import SourcePath, read_files
from pipekit.stages import convert


def prices_in(source):
    record = {}
    for block in source.blocks():
        for line in block.split():
            if line == "damage":
                raise DataError("it is damaged")
            record["price"] = line
            yield record


def lazily(source):
    yield Part(prices_in(source), lines=count(1))


@stage(kind="source", takes_run=True)
def read_prices(context, path: SourcePath, parse=lazily, file_field=None):
    return read_files(context, path, "utf-8", parse, file_field=file_field)


def test_lazy_items_get_the_name_of_their_file():
    Path("a").write_text("1\n2\n")
    items = read_prices("a", file_field="file").run().items
    assert items == [{"price": "1", "file": "a"}, {"price": "2", "file": "a"}]


def test_a_record_of_a_subclass_of_dict_gets_the_name_of_its_file():
    def ordered(source):
        yield Part([OrderedDict(price=1)])

    Path("a").write_text("1\n")
    assert read_prices("a", ordered, "file").run().items == [{"price": 1, "file": "a"}]


def test_lazy_items_show_how_a_column_is_spelled():
    Path("a").write_text("1.299\n4,70\n")
    items = (read_prices("a") | convert(price=float)).run().items
    assert items == [{"price": 1299.0}, {"price": 4.7}]


@pytest.mark.parametrize("rest", ["", "damage\n"])
def test_lazy_items_keep_their_positions_and_come_before_a_failure(rest):
    Path("a").write_text("1\n" * 2500 + "x\n" + rest)
    with pytest.raises(StageError) as caught:
        (read_prices("a") | convert(price=int)).run()
    assert caught.value.position == "a:2501"


def test_a_reader_that_yields_records_is_told_to_yield_parts():
    Path("a").write_text("1\n")
    with pytest.raises(StageError, match="gave a dict, not a Part"):
        read_prices("a", prices_in).run()


def test_a_parsers_own_exception_under_a_glob_names_the_file():
    def numbers(source):
        for block in source.blocks():
            yield Part([int(line) for line in block.split()])

    @stage(kind="source", takes_run=True)
    def read_numbers(context, path):
        return read_files(context, path, "utf-8", numbers)

    Path("a.txt").write_text("1")
    Path("b.txt").write_text("x")
    with pytest.raises(StageError, match="b.txt: ValueError: invalid literal"):
        read_numbers("*.txt").run()
