"""The `labels` filters of cameras, zones, lines and second models."""

from collections.abc import Iterable


class LabelFilter:
    """Holds the given labels in any letter case, or every label if given None."""

    def __init__(self, labels: Iterable[str] | None) -> None:
        self._labels = None if labels is None else {label.casefold() for label in labels}

    def __contains__(self, label: str) -> bool:
        return self._labels is None or label.casefold() in self._labels
