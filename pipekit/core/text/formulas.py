"""`expr`, which makes an expression from its text."""

from pipekit.core.expression import Expression
from pipekit.core.text.names import Names, Use
from pipekit.core.text.reader import Reader


def expr(text: str, *, use: Use = None, trusted: bool = False) -> Expression:
    """Make an expression over a record's fields, for `where`, `derive` or `aggregate`.

    >>> from pipekit.stages import derive
    >>> derive(total=expr("qty * price"))({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8}
    """
    return Reader.of_setting(text, Names(use, trusted=trusted)).expression()
