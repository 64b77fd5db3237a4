"""The totals that `replay` prints at its end, and draws on its video."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from edgesight.cli.output import describe_counts
from edgesight.config.schema import CameraConfig, LineConfig
from edgesight.values.results import UNKNOWN, Direction, Report


class Summary:
    """The totals of a replay so far."""

    def __init__(self, camera: CameraConfig) -> None:
        self.frames = self.last_frame = self._inferences = 0
        self.crossings: dict[str, Counter[str]] = {line: Counter() for line in camera.lines}  # by direction
        self._visits: dict[str, Counter[str]] = {zone: Counter() for zone in camera.zones}  # by label
        self._lines = camera.lines
        self._states: dict[str, list[str]] = {name: [] for name in camera.states}
        self._dropped: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tracks: Counter[str] = Counter()
        self._classes: Counter[str] = Counter()
        self._seconds, self._model = 0.0, ""

    def add(self, report: Report) -> None:
        """Count a report's frame, inferences and events."""
        if report.frame is not None:
            self.frames += 1
            self.last_frame, self._seconds = report.frame, report.position or 0.0
        self._inferences += report.inferences
        if report.result:
            self._model = f", by {report.result.model} on {report.result.backend}"
        if report.steady_class:
            self._classes[report.steady_class] += 1
        for key, label, *_ in report.dropped:
            self._dropped[key][label] += 1
        for event in report.events:
            if event.type == "start":
                self._tracks[event.label] += 1
            elif event.type == "enter" and event.zone:
                self._visits[event.zone][event.label] += 1
            elif event.state:
                self._states[event.state].append(event.label)
            elif event.line and event.direction:
                self.crossings[event.line][event.direction] += 1

    def lines(self) -> Iterator[str]:
        """The totals, for printing."""
        yield f"Frames analysed: {self.frames}, over {self._seconds:.1f} s"
        yield f"Inferences: {self._inferences}{self._model}"
        yield f"{'Classes' if self._classes else 'Tracks'}: {describe_counts(self._classes or self._tracks)}"
        for zone, visits in self._visits.items():
            yield f"Visits to zone {zone}: {describe_counts(visits)}"
        for line, crossings in self.crossings.items():
            yield f"Crossings of line {line}: {describe_crossings(self._lines[line], crossings)}"
        for name, answers in self._states.items():
            last = answers[-1] if answers else UNKNOWN
            yield f"State {name}: {last}, after {max(len(answers) - 1, 0)} changes"
        for key, labels in sorted(self._dropped.items()):
            yield f"Detections dropped by {key}: {describe_counts(labels)}"
        if not self._dropped:
            yield "Detections dropped by filters: 0"


def describe_crossings(line: LineConfig, crossings: Counter[str]) -> str:
    """A line's totals in words. With names for its directions, their difference means something too."""
    ways = [f"{crossings[way]} {line.name_of(way) or way.replace('_', ' ')}" for way in get_args(Direction)]
    net = crossings["left_to_right"] - crossings["right_to_left"]
    return ", ".join([*ways, f"net {net}"] if line.names else ways)
