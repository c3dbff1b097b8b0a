"""The notes in which a run tells the user what it has assumed, each of them once."""

from pipekit.core.errors import shorten
from pipekit.runtime.messages import Emit, Message, Note
from pipekit.runtime.run import Run


def note_of(run: Run, text: str, topic: str | None = None) -> Note:
    """Make a note that shows no secret. By default, only the same text counts as a repeat."""
    line = f"note: {shorten(run.binder.hide(text), 500)}"
    return Note(line, topic=topic or line)


def is_repeat(run: Run, message: Message) -> bool:
    """Tell whether a message is a note on a topic that has come up before, and remember it.

    Each file, and each worker, may lead to the same note.
    """
    if type(message) is not Note or message.topic is None:
        return False
    topics: set[str] = run.shared(Note, set)
    if message.topic in topics:
        return True
    topics.add(message.topic)
    return False


def note_spelling(run: Run, emit: Emit, text: str) -> None:
    """Say how a column is read, unless an earlier file's has been read in the same way."""
    _file, _, choice = text.rpartition(": ")
    note = note_of(run, text, topic=choice)
    if not is_repeat(run, note):
        emit(note)
