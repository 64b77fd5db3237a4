"""What `infer` prints for a person to read."""

import math
from collections import Counter
from pathlib import Path

from edgesight.values.results import Finding, Pose, Result

MAX_SCORES = 5  # shown for one label
CHANGE_SECONDS = 1.0  # between a stream's lines


def describe(result: Result) -> str:
    """One picture's findings, such as "2 cat (91%, 85%), 1 dog (60%)"."""
    if result.classes:
        return ", ".join(f"{found.label} {found.score:.0%}" for found in result.classes)
    if result.segments:
        return ", ".join(f"{found.label} ({found.area:.0%} of the picture)" for found in result.segments)
    scores: dict[str, list[str]] = {}
    for found in result.detections or result.poses or ():
        scores.setdefault(_label_of(found), []).append(f"{found.score:.0%}")
    parts = [
        f"{len(each)} {label} ({', '.join(each[:MAX_SCORES])}{', ...' if len(each) > MAX_SCORES else ''})"
        for label, each in scores.items()
    ]
    return ", ".join(parts) or "nothing found"


def counts_of(result: Result) -> Counter[str]:
    """How many there are of each label. Of a classifier's classes, only the best counts."""
    return Counter(map(_label_of, result.classes[:1] if result.classes else result.findings))


def _label_of(found: Finding) -> str:
    return "pose" if isinstance(found, Pose) else found.label


class Changes:
    """Picks the results of a stream that are worth a line, at a pace that can be read."""

    def __init__(self) -> None:
        self._shown: Counter[str] | None = None
        self._shown_at = -math.inf

    def is_news(self, result: Result) -> bool:
        """Whether a result is worth a line. If so, it counts as shown."""
        counts = counts_of(result)
        if counts == self._shown or result.position - self._shown_at < CHANGE_SECONDS:
            return False
        self._shown, self._shown_at = counts, result.position
        return True


class Tally:
    """The totals of some results."""

    def __init__(self) -> None:
        self.frames = 0
        self._milliseconds = 0.0
        self._last: Result | None = None
        self._seen_in: Counter[str] = Counter()  # frames, by label
        self._most: Counter[str] = Counter()  # in one frame

    def add(self, result: Result) -> None:
        """Count one frame's result."""
        counts = counts_of(result)
        self.frames, self._last = self.frames + 1, result
        self._milliseconds += result.inference_ms
        self._seen_in.update(counts.keys())
        self._most |= counts

    def video_lines(self) -> list[str]:
        """What was found in one video, and how often."""
        assert self._last
        lines = [f"{self._last.source}: {_frames(self.frames)} over {self._last.position:.1f} s"]
        for label, frames in self._seen_in.most_common():
            most = f", up to {self._most[label]} at once" if self._most[label] > 1 else ""
            lines.append(f"  {label} in {_frames(frames)}{most}")
        return lines if self._seen_in else [*lines, "  nothing found"]

    def closing_lines(self, saved: list[Path], folder: Path | None) -> list[str]:
        """What ran, how fast, and where the annotated copies are."""
        if self._last is None:
            return []
        speed = f"{self._milliseconds / self.frames:.1f} ms an inference"
        lines = [f"{_frames(self.frames)} by {self._last.model} on {self._last.backend}, {speed}"]
        if saved:
            lines.append(f"Saved {saved[0]}" if len(saved) == 1 else f"Saved {len(saved)} files in {folder}")
        return lines


def _frames(number: int) -> str:
    return "1 frame" if number == 1 else f"{number} frames"
