"""Label files, in the many forms that are published, matched to a model's class ids."""

import re
from collections.abc import Collection, Iterable, Sequence

from edgesight import limits
from edgesight.errors import VERY_CLOSE, InputError, nearest, suggestion
from edgesight.models.catalogue import COCO_80, COCO_IDS
from edgesight.models.label_formats import StructuredLabels, parse_structured

NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")
UNUSED = frozenset({"", "???", "n/a"})
BACKGROUND = UNUSED | {"background", "__background__", "_background_", "empty", "unlabeled", "none", "bg"}
IMAGENET_WITH_BACKGROUND = 1001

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


class LabelFile:
    """A label file's names, before they are matched to a model. Raises InputError."""

    def __init__(self, text: str, origin: str) -> None:
        self._origin, self._structured = origin, parse_structured(text, origin)
        self._lines = [] if self._structured else [" ".join(line.split()) for line in text.splitlines()]
        self.count = len(self._structured.names) if self._structured else sum(map(bool, self._lines))
        if not self.count:
            raise InputError(f"{origin}: holds no labels")
        if self.count > limits.CLASSES:
            raise InputError(f"{origin}: more labels than the limit of {limits.CLASSES}")

    def by_class(
        self, class_count: int | None, *, has_background: bool = False, coco_classes: int | None = None
    ) -> dict[int, str]:
        """`class_count` is None where the model doesn't tell. It includes any background, at class 0.

        `coco_classes` then stands in for it if these are COCO's names, which come with gaps and without.
        """
        if class_count is None and coco_classes:
            names = list(self.by_class(None).values())
            if fitted := names and _fit_coco(names, coco_classes):
                return without_unused(fitted)
        if self._structured:
            return without_unused(self._fit_structured(self._structured, class_count, has_background))
        names = [line for line in self._lines if line]
        if numbered := _numbered(names, class_count, self._origin):
            lacks_background = has_background and not is_background(numbered.get(0, "???"))
            if lacks_background and class_count == len(numbered) + 1 == max(numbered) + 2:
                numbered = {class_id + 1: name for class_id, name in numbered.items()}
            return without_unused(numbered)
        # A blank line is mostly nothing, but it can hold an unused id's place, or come before a footnote.
        with_gaps = "\n".join(self._lines).strip("\n").split("\n")
        first_paragraph = with_gaps[: with_gaps.index("")] if "" in with_gaps else names
        for reading in (names, with_gaps, first_paragraph):
            if fitted := _fit(reading, class_count, has_background):
                return without_unused(fitted)
        advice = 'If it is the right file, start each line with its class id, as in "0 person"'
        raise InputError(f"{self._mismatch(class_count)}. {advice}")

    def _fit_structured(
        self, found: StructuredLabels, class_count: int | None, has_background: bool
    ) -> dict[int, str]:
        by_id = found.names if isinstance(found.names, dict) else dict(enumerate(found.names))
        first, last, in_order = min(by_id), max(by_id), [by_id[class_id] for class_id in sorted(by_id)]
        if found.counts_from_one and not has_background and is_background(by_id.get(0, "")):
            by_id = {class_id - 1: name for class_id, name in by_id.items() if class_id}
        if class_count is None:
            return by_id if found.counts_from_one or first else _fit(in_order, None, has_background) or by_id
        is_unbroken = first <= 1 and last - first + 1 == len(in_order)
        if fitted := (_fit(in_order, class_count, has_background) if is_unbroken else None):
            return fitted
        if fitted := _fit_coco(in_order, class_count):
            return fitted
        # Ids with gaps show a choice of the classes. Without gaps, it is another model's list.
        if is_unbroken or max(by_id) >= class_count:
            raise InputError(self._mismatch(class_count))
        return by_id

    def _mismatch(self, class_count: int | None) -> str:
        return f"{self._origin}: has {self.count} labels, but the model has {class_count} classes"


def without_unused(labels: dict[int, str]) -> dict[int, str]:
    """Drop placeholders such as "???"."""
    return {class_id: name for class_id, name in labels.items() if name.lower() not in UNUSED}


def is_background(name: str) -> bool:
    """Whether a label is one of the usual names for "nothing"."""
    return name.lower() in BACKGROUND


def _numbered(names: list[str], class_count: int | None, origin: str) -> dict[int, str] | None:
    matches = [match for name in names if (match := NUMBERED.fullmatch(name))]
    if len(matches) < len(names):
        return None
    labels = {int(match[1]): match[2] for match in matches}
    last = max(labels)
    if len(names) == class_count and (last > class_count or len(labels) < len(names)):
        return None  # names that happen to start with numbers: "10 euro", "20 euro"
    if len(labels) < len(names):
        raise InputError(f"{origin}: two lines have the same number")
    if class_count is None:
        return labels
    in_order = [labels[class_id] for class_id in sorted(labels)]
    if fitted := _fit_coco(in_order, class_count):
        return fitted
    if last == class_count and is_background(labels.get(0, "")):
        return {class_id - 1: name for class_id, name in labels.items() if class_id}
    if last >= class_count:
        raise InputError(f"{origin}: names class {last}, but the model's classes are 0 to {class_count - 1}")
    return labels


def _fit(names: Sequence[str], class_count: int | None, has_background: bool) -> dict[int, str] | None:
    if class_count is None:
        return dict(enumerate(names[1:] if is_background(names[0]) and not has_background else names))
    if len(names) == class_count:
        return dict(enumerate(names))
    if len(names) == class_count + 1 and is_background(names[0]):
        return dict(enumerate(names[1:]))
    has_background = has_background or class_count == IMAGENET_WITH_BACKGROUND
    if len(names) + 1 == class_count and has_background and not is_background(names[0]):
        return dict(enumerate(["background", *names]))
    return _fit_coco(names, class_count)


def _fit_coco(names: Sequence[str], class_count: int) -> dict[int, str] | None:
    """COCO's names with or without gaps and a background, for a model of either kind."""
    if is_background(names[0]):
        names = names[1:]
    if len(names) in (90, 91):
        names = [names[class_id] for class_id in COCO_IDS]
    if len(names) != len(COCO_80) or [name.lower() for name in names[:3]] != list(COCO_80[:3]):
        return None
    ids = {80: range(80), 81: range(1, 81), 90: COCO_IDS, 91: [n + 1 for n in COCO_IDS]}.get(class_count)
    return dict(zip(ids, names, strict=True)) if ids else None


def suggest_label(word: str, labels: Collection[str]) -> str:
    """A hint at the label that was meant. Mere look-alikes, as "people" and "apple", are no match."""
    word, names = word.strip().lower(), sorted(labels)
    meant = next((label for label, words in SYNONYMS.items() if word in words.split()), word)
    within = re.compile(rf"(?i)\b{re.escape(meant)}\b")
    spelt = nearest(meant, (name for name in names if name[:1].lower() == meant[:1]), VERY_CLOSE)
    holding = min(filter(within.search, names), key=len, default=None) if meant else None
    return suggestion(spelt or holding, names) or "; `edgesight inspect MODEL --json` lists its labels"


# COCO's people, road vehicles and animals, with the older spelling of one. Its `train`, `boat` and `airplane`
# are left out, since small models give those to roads and roofs.
MOVING_LABELS = (
    "person", "bicycle", "car", "motorcycle", "motorbike", "bus", "truck",
    "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe",
)  # fmt: skip


def has_coco_names(labels: Iterable[str]) -> bool:
    """Whether these are COCO's classes, furniture and all."""
    return {"person", "car", "dog", "toothbrush", "traffic light"} <= {label.casefold() for label in labels}
