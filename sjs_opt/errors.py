"""The package's exceptions, and the notes that travel with a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class SJSError(Exception):
    """Base of every error that this package raises."""


class InputError(SJSError, ValueError):
    """The tables or options cannot be used as given. The message names the cause and the remedy."""


class SolverError(SJSError):
    """No solver gave an answer that passes the certificate."""


@dataclass(frozen=True)
class Note:
    """Something that the reader of a result should know: a stable `code` and a sentence or two."""

    code: str
    message: str
    about: tuple[str, ...] = ()  # any features or challenger that it names, so that no code has to read the message


def suggestion(name: object, known: Iterable[object]) -> str:
    """The sentence that follows "unknown name": the nearest known one, then the choices."""
    names = [str(candidate) for candidate in known]
    by_folded = {candidate.casefold(): candidate for candidate in names}
    nearest = get_close_matches(str(name).strip().casefold(), by_folded, n=1)
    lead = f"Did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    return f"{lead}The choices are {listing(map(repr, names), most=30)}."


def listing(items: Iterable[str], most: int = 5) -> str:
    """Items joined by commas, cut off after `most`."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
