"""Running totals as recent rates."""

import threading
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

WINDOW_SECONDS = 10.0
SPACING_SECONDS = 1.0


class Totals(NamedTuple):
    at: float
    frames: int
    stage_seconds: Mapping[str, float]


class Rates(NamedTuple):
    fps: float
    stage_ms: dict[str, float]


class Meter:
    """It keeps a sample only when it is read, so it costs a frame nothing."""

    def __init__(self, began: float) -> None:
        self._samples = deque([Totals(began, 0, {})])
        self._lock = threading.Lock()

    def read(self, now: Totals) -> Rates:
        with self._lock:
            while len(self._samples) > 1 and now.at - self._samples[1].at >= WINDOW_SECONDS:
                self._samples.popleft()
            then = self._samples[0]
            if now.at - self._samples[-1].at >= SPACING_SECONDS:
                self._samples.append(now)
        frames = now.frames - then.frames
        spent = {
            stage: total - then.stage_seconds.get(stage, 0) for stage, total in now.stage_seconds.items()
        }
        return Rates(
            frames / max(now.at - then.at, 1e-3),
            {stage: 1000 * max(seconds, 0) / frames if frames else 0.0 for stage, seconds in spent.items()},
        )
