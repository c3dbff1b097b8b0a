"""The built-in stages that are pure: text, records, conversions, streams and flow."""

from typing import TYPE_CHECKING

from pipekit.model.lazy import lazy_names

if TYPE_CHECKING:
    from pipekit.stages.branching import *
    from pipekit.stages.computing import *
    from pipekit.stages.converting import *
    from pipekit.stages.dates import *
    from pipekit.stages.grouping import *
    from pipekit.stages.joining import *
    from pipekit.stages.merging import *
    from pipekit.stages.numbers import *
    from pipekit.stages.patience import *
    from pipekit.stages.reshaping import *
    from pipekit.stages.scaling.parallel import *
    from pipekit.stages.sorting import *
    from pipekit.stages.streams import *
    from pipekit.stages.text import *
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".text": """strip lowercase uppercase remove_spaces collapse_spaces remove_special_chars
                remove_accents snake_case replace sub truncate words""",
            ".computing": "where require derive fill",
            ".converting": "convert",
            ".reshaping": """select drop rename strip_fields pluck explode flatten_fields
                number_rows""",
            ".numbers": "to_int to_float to_decimal to_bool",
            ".dates": "to_date to_datetime",
            ".streams": "take skip unique batch unbatch",
            ".sorting": "sort",
            ".joining": "lookup",
            ".grouping": "aggregate fold",
            ".merging": "merge",
            ".branching": "branch",
            ".scaling.parallel": "parallel",
            ".patience": "retry throttle",
        },
    )
