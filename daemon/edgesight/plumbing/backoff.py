"""Waiting longer after each failure."""


class Backoff:
    """Delays in seconds that double from `first` up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = first
        self._longest = longest

    def next_delay(self) -> float:
        """The delay for this try. The next is twice as long."""
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay

    def reset(self) -> None:
        """Start again from `first`."""
        self._next = self._first
