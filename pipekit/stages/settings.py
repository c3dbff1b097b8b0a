"""The kinds of setting that built-in stages share, and their checks."""

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pipekit.language.write import label
from pipekit.model.parts import Fields
from pipekit.model.stage import Chain, Kind


def between(low: float, high: float = sys.maxsize) -> Callable[[Any], Any]:
    def check(number: Any) -> Any:
        if number is not None and not low <= number <= high:
            limit = f"at most {high:,}" if number > high else f"at least {low}"
            raise ValueError(f"it must be {limit}, not {number}")
        return number

    return check


def made_of(kinds: tuple[Kind, ...], reason: str) -> Callable[[Chain], Chain]:
    def check(chain: Chain) -> Chain:
        for stage in chain:
            if stage.kind not in kinds:
                raise ValueError(f"{label(stage)} is a {stage.kind} stage\n{reason}")
        return chain

    return check


def _reads(chain: Chain) -> Chain:
    if not chain or chain[0].kind != "source" or chain[-1].kind == "sink":
        raise ValueError("it must start with a source, and have no sink\nsuch as read_csv(...)")
    return chain


def some(*fields: Any, **named: Any) -> None:
    if not (named or (fields and fields != ({},))):
        raise ValueError("name at least one field")


Count = Annotated[int, between(0)]
Size = Annotated[int, between(1, 10_000_000)]
SourcePipeline = Annotated[Any, _reads]


Record = dict[str, Any]

Named = Mapping[str, Any] | None


def together(fields: Named, named: Mapping[str, Any]) -> Record:
    """The fields of a stage that takes them as keywords, as one dict, or both."""
    return {**(fields or {}), **named}


def same_fields(fields: Fields | None, /, *args: Any, **kwargs: Any) -> Fields | None:
    return fields
