"""Limiting how often something happens."""


class TokenBucket:
    """Allows `burst` at once, and `per_second` in the long run. Its caller has the clock."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._tokens, self._filled_at = float(burst), 0.0

    def has_token(self, now: float) -> bool:
        """Add the tokens earned by `now`, and return whether a whole one is there."""
        earned = max(now - self._filled_at, 0) * self._per_second  # the clock can be set back
        self._tokens, self._filled_at = min(self._tokens + earned, self._burst), now
        return self._tokens >= 1

    def take(self) -> None:
        """Spend one token."""
        self._tokens -= 1
