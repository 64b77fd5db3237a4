"""Help for a misspelt name."""

import difflib
from collections.abc import Iterable

LONGEST_LIST = 12


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, else all of them if they are few."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word.lower()[:80], names, n=1):
        return f'; did you mean "{nearest[0]}"?'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= LONGEST_LIST else ""
