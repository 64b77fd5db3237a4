"""Where a camera's time goes."""

import time


class Stopwatch:
    def __init__(self, *stages: str) -> None:
        # Every key is there from the start, so that another thread can read the totals at any time.
        self.seconds = dict.fromkeys(stages, 0.0)
        self._since = 0.0

    def start(self) -> None:
        self._since = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self._since
        self._since = now
