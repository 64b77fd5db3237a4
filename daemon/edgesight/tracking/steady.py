"""A classifier's top label, without its flicker."""

NO_CLASS = "none"  # an empty payload would erase the retained topic
HOLD_SECONDS = 1.0


class SteadyClass:
    """The first label stands at once. Another takes over when it has led every look for a while."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._rival: str | None = None
        self._rival_since = 0.0

    @property
    def is_contested(self) -> bool:
        return self._rival is not None

    def update(self, label: str, now: float) -> str | None:
        """The steady label, if it has just changed."""
        if label == self._label:
            self._rival = None
            return None
        if label != self._rival:
            self._rival, self._rival_since = label, now
        if self._label is not None and now - self._rival_since < HOLD_SECONDS:
            return None
        self._label, self._rival = label, None
        return label
