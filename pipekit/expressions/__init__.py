"""Expressions over a record, such as `price * qty > 100`, from their text to generated code.

1. `grammar` reads the text into a tree of nodes, and `arguments` reads the calls of stages in it.
2. `formula` resolves that tree for one call or run, and `calls` binds the stages in it.
3. `inliner` writes the tree as Python, with `record_code` for reading and setting fields.
4. The written code does the common cases itself. For the rest it calls `meaning` and
   `comparisons`, which share the checks in `operands`.

`conversions` tells each conversion in a tree how its column spells numbers and dates.
"""
