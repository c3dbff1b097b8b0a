"""Each error that proposes a setting or a stage is right: the proposal is taken from its text.

The hints of files, databases, APIs and bookmarks are also applied in the tests of those subjects.
"""

import re
from pathlib import Path

import pytest

from pipekit import PipekitError, Pipeline

FILES = {
    "a.csv": "id,qty,price,day,note,flag,tags,row\n"
    '1,9,"1,500",9/30/2024,,yes,"a,b",A\n2,10,none,10/1/2024,x,no,"[1]",B\n',
    "a.jsonl": '{"id": 1, "c": {"city": "Oslo"}, "k": 1, "j": "{}", "l": [1]}\n'
    '{"id": 2, "c": {}, "k": "1", "j": "{}", "l": [2], "more": 1}\n',
    "twice.csv": "id,name\n1,Ann\n1,Bo\n",
    "semicolons.csv": "a;b,c\n1;2,3\n",
    "eu.csv": "item;price\nTV;1.299\nPen;3\n",
    "mixed.jsonl": '{"id": 1}\n{"id": "1"}\n',
}
CSV, JSON = 'read_csv("a.csv") | ', 'read_jsonl("a.jsonl") | '
PROPOSAL = re.compile(
    r"\b(?:put|write|add|with) ([\w.]+(?:=(?:\"[^\"]*\"|\w+)|(?=[(\[])| (?=first)))"
)


def proposal(message):
    """Return the first setting, stage or expression that a message proposes."""
    found = PROPOSAL.search(message, message.index("\n"))
    depth, end = 0, found.end()
    while end < len(message) and (depth or message[end] in "(["):
        depth, end = depth + (message[end] in "([") - (message[end] in ")]"), end + 1
    return message[found.start(1) : end].strip()


def failure(text):
    try:
        Pipeline.parse(text, trusted=True).run()
    except PipekitError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "text",
    [
        CSV + "<|>derive(n=qty * 2)",
        CSV + "<|>where(qty > 9)",
        CSV + "<|>where(flag)",
        CSV + '<|>sort("qty")',
        CSV + '<|>sort("day")',
        CSV + "<|>aggregate(m=max(day))",
        CSV + "<|>aggregate(m=sum(qty))",
        CSV + '<|>derive(m=f"{day:%Y-%m}")',
        CSV + '<|>derive(m=f"{qty:,.2f}")',
        CSV + '<|>derive(m=f"{qty:03d}")',
        CSV + '<|>explode("tags")',
        CSV + 'skip(1) | <|>explode("tags")',
        CSV + "take(1) | convert(tags=<list>)",
        CSV + "take(1) | <convert(price=float)>",
        CSV + "skip(1) | <convert(price=float)>",
        CSV + "where(<note is None>)",
        CSV + 'where(<row> == "A")',
        CSV + "derive(n=<qty.strip()> * 2)",
        CSV + 'convert(day=date) | where(day > <"2024-01-01">)',
        CSV + 'convert(day=datetime) | where(<day> > date("2024-01-01"))',
        CSV + 'convert(qty=int) | derive(t="n" + <qty>)',
        CSV + "<fill(note=flag)>",
        CSV + "convert(qty=int) | <require(qty > 0)>",
        CSV + '<|>require("absent")',
        CSV + '<|>lookup(read_jsonl("a.jsonl"), on="id")',
        CSV + 'lookup(read_csv("twice.csv")<,|>, on="id")',
        CSV + '<|>lookup(read_csv("a.csv") | select("id", "qty"), on="id")',
        JSON + 'lookup(read_csv("a.csv")<,|>, on="id")',
        JSON + 'derive(city=<c["city"]>)',
        JSON + '<|>derive(city=j.get("city"))',
        JSON + '<|>select("more")',
        JSON + '<|>unique("k")',
        JSON + '<|>aggregate(by="k", n=count())',
        JSON + 'take(1) | <|>select("c.city")',
        JSON + 'pluck("k") | <|>unique',
        'read_csv("eu.csv") | <convert(price=float)>',
        'read_csv("eu.csv") | <convert(price=int)>',
        'read_csv("semicolons.csv"<,>)',
    ],
)
def test_the_proposal_works(text):
    """`<old>` is replaced by the proposal, `<|>` takes a stage before, `<,|>` one after."""
    for name, content in FILES.items():
        Path(name).write_text(content)
    before, old, after = re.fullmatch(r"(.*?)<(\S.*?(?<! )|.)>(?! \d)(.*)", text).groups()
    form = {"|": "{} | ", ",|": " | {}", ",": ", {}"}.get(old)
    first = failure(before + ("" if form else old) + after)
    assert failure(before + (form or "{}").format(proposal(first)) + after) is None


def test_an_unknown_function_gets_the_nearest_name():
    assert re.search("nothing named 'rond'.*round", failure(CSV + "derive(n=rond())"), re.DOTALL)
