"""Pushing spans into stages, which are written to pull them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from pipekit.model.marks import Flow, Span

T = TypeVar("T")


class Inbox(Generic[T]):
    """Hands spans one at a time to stages that answer each span before they ask for the next."""

    def __init__(self, consume: Callable[[Flow], Iterator[T]]) -> None:
        self.spans: deque[Span] = deque()
        self.answers = consume(self._flow())
        self.has_ended = False

    def _flow(self) -> Flow:
        while self.spans:
            yield self.spans.popleft()

    def answer(self, span: Span) -> Iterator[T]:
        """One answer, or none once the stages have stopped."""
        self.spans.append(span)
        for answer in self.answers:
            yield answer
            return
        self.spans.clear()
        self.has_ended = True
