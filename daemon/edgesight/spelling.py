"""Help for a misspelt name."""

import difflib
import re
from collections.abc import Collection, Iterable

LONGEST_LIST = 12
CLOSE, VERY_CLOSE = 0.6, 0.8  # difflib's ratios
# What people call the things that COCO's labels name.
SYNONYMS = {
    "person": "people persons human humans man men woman women child pedestrian",
    "car": "vehicle vehicles automobile",
    "truck": "lorry van",
    "bicycle": "bike cyclist",
    "motorcycle": "motorbike scooter",
    "airplane": "aeroplane plane",
    "cat": "kitten",
    "dog": "puppy",
    "couch": "sofa",
    "tv": "television monitor",
}


def nearest(word: str, known: Iterable[str], closeness: float = CLOSE) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower()[:80], sorted(known), 1, closeness)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, else all of them if they are few."""
    names = sorted(known)
    return _offer(nearest(word, names), names)


def suggest_label(word: str, labels: Collection[str]) -> str:
    """Labels are ordinary words, so two that merely look alike, as "people" and "apple" do, are no match."""
    word, names = word.strip().lower(), sorted(labels)
    meant = next((label for label, words in SYNONYMS.items() if word in words.split()), word)
    within = re.compile(rf"(?i)\b{re.escape(meant)}\b")
    spelt = nearest(meant, (name for name in names if name[:1].lower() == meant[:1]), VERY_CLOSE)
    holding = min(filter(within.search, names), key=len, default=None) if meant else None
    return _offer(spelt or holding, names) or "; `edgesight inspect MODEL --json` lists its labels"


def _offer(name: str | None, names: list[str]) -> str:
    if name:
        return f'; did you mean "{name}"?'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= LONGEST_LIST else ""
