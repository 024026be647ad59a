"""The errors that are reported without a traceback, and the phrases that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the user's input. The command line prints it without a traceback and exits with status 2."""


def unknown(kind: str, name: object, known: Iterable[object]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = [str(candidate) for candidate in known]
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 40 else ""
    return UserError(f"unknown {kind} {name!r}.{hint}{listing}")


class StudyError(RuntimeError):
    """The study cannot go on, through no mistake in its settings. Exit status 1; finished runs are kept."""

    @classmethod
    def cannot_write(cls, path: object, error: OSError) -> "StudyError":
        return cls(
            f"cannot write {path}: {error.strerror}. Finished runs are kept; fix this and run the command again."
        )


def some(names: Iterable[str], limit: int = 10) -> str:
    listed = list(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("s", "x")) else "s")
