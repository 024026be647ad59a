"""What the user is told about the data. A study folder may be shared, so it gets the counts without the names."""

from typing import NamedTuple


class Note(NamedTuple):
    """A sentence that ends in names of files or groups. A note without any is a plain string."""

    sentence: str  # without its full stop
    names: str

    def __str__(self) -> str:
        return f"{self.sentence}: {self.names}."


def shareable(note: Note | str) -> str:
    return f"{note.sentence}." if isinstance(note, Note) else note
