"""Tuning the garbage collector in a process of pipekit's own."""

import gc


def collect_less_often(*, has_unknown_code: bool) -> None:
    """Stop Python from looking for cycles in each batch, and in all that was imported.

    Stages that declare nothing may make cycles, and those can hold much memory.
    """
    gc.set_threshold(3_000 if has_unknown_code else 200_000)
    gc.freeze()
