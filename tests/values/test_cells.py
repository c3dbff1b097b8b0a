"""How a value is spelled as the text of a cell."""

from datetime import timedelta

from pipekit.io import write_csv, write_jsonl


def test_a_difference_of_dates_has_one_spelling(capsys):
    for sink in (write_csv, write_jsonl):
        sink().run([{"wait": timedelta(days=4)}])
    assert capsys.readouterr().out == 'wait\nP4D\n{"wait":"P4D"}\n'
