"""The plain scripts for text: each function handles one line."""

import re
import unicodedata

SIGNS = re.compile(r"[\W_]")
SIGN_RUNS = re.compile(r"[\W_]+")
ACCENTS = re.compile("[\u0300-\u036f]")
WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
DIGITS = re.compile("[0-9]+")

CLEAN = "remove_spaces | remove_special_chars | lowercase"
BY_HAND = {
    CLEAN: lambda text: SIGNS.sub("", text.replace(" ", "")).lower(),
    "strip": lambda text: text.strip(),
    "lowercase": lambda text: text.lower(),
    "uppercase": lambda text: text.upper(),
    "remove_spaces": lambda text: "".join(text.split()),
    "collapse_spaces": lambda text: " ".join(text.split()),
    "remove_special_chars": lambda text: SIGNS.sub("", text),
    "remove_accents": lambda text: (
        text if text.isascii() else ACCENTS.sub("", unicodedata.normalize("NFD", text))
    ),
    "snake_case": lambda text: "_".join(
        WORD_START.sub(" ", SIGN_RUNS.sub(" ", text)).split()
    ).lower(),
    'replace("e", "a")': lambda text: text.replace("e", "a"),
    "truncate(20)": lambda text: text[:20],
    'sub("[0-9]+", "#")': lambda text: DIGITS.sub("#", text),
    'str.split | join_text("-")': lambda text: "-".join(text.split()),
}


def over_lines(stages, source, target):
    function = BY_HAND[stages]
    with open(source) as lines, open(target, "w") as output:
        for line in lines:
            output.write(function(line[:-1]) + "\n")
