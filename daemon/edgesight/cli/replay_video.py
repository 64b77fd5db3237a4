"""`replay --video`: each analysed frame with its tracks, zones, lines and counts, as an H.264 MP4."""

from collections import Counter, deque
from collections.abc import Mapping
from pathlib import Path

from edgesight.cameras.frame import Frame
from edgesight.cli.replay_summary import describe_crossings
from edgesight.cli.video_file import VideoFile
from edgesight.config.schema import CameraConfig
from edgesight.drawing import Canvas, Colour, colour_of
from edgesight.pipeline.filters import anchor_point
from edgesight.values.geometry import Point, point_from
from edgesight.values.results import UNKNOWN, Detection, Finding, Place, Report

TRAIL_SECONDS = 4.0
ZONE: Colour = (255, 200, 60)
LINE: Colour = (60, 220, 255)
PANEL: Colour = (235, 235, 235)


class ReplayVideo:
    """Draws each report on its frame."""

    def __init__(self, path: Path, camera: CameraConfig) -> None:
        self._file, self._camera = VideoFile(path, camera.usual_fps), camera
        self._findings: tuple[Finding, ...] = ()
        self._counts: Mapping[Place, int] = {}
        self._trails: dict[str, deque[tuple[float, Point]]] = {}
        self._states = dict.fromkeys(camera.states, UNKNOWN)

    def add(self, frame: Frame, report: Report, crossings: Mapping[str, Counter[str]]) -> None:
        """Draw and encode one frame. What a report leaves unchanged is drawn as it was."""
        if report.result:
            self._findings = report.result.findings
        if report.counts is not None:
            self._counts = report.counts
        self._states |= {event.state: event.label for event in report.events if event.state}
        self._file.add(frame, lambda canvas: self._draw(canvas, frame.position, crossings))

    def close(self) -> None:
        """Finish the file."""
        self._file.close()

    def _draw(self, canvas: Canvas, now: float, crossings: Mapping[str, Counter[str]]) -> None:
        panel = [f"{now:.1f} s  {self._count_in(None)}"]
        for name, zone in self._camera.zones.items():
            canvas.path(zone.polygon, ZONE, closed=True)
            canvas.tag(name, min(zone.polygon, key=sum), ZONE)
            panel.append(f"{name}: {self._count_in(name)}")
        for name, line in self._camera.lines.items():
            canvas.path([line.start, line.end], LINE)
            canvas.tag(name, point_from((*line.start, *line.end), (0.5, 0.5)), LINE)
            panel.append(f"{name}: {describe_crossings(line, crossings[name])}")
        for name, label in self._states.items():
            x0, y0, x1, y1 = self._camera.states[name].box
            canvas.path([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], colour_of(label), closed=True)
            canvas.tag(f"{name}: {label}", (x0, y0), colour_of(label))

        tracked = {
            found.track: found for found in self._findings if isinstance(found, Detection) and found.track
        }
        self._trails = {track: self._trails.get(track, deque()) for track in tracked}
        for track, trail in self._trails.items():
            trail.append((now, anchor_point(tracked[track].box, self._camera.anchor)))
            while now - trail[0][0] > TRAIL_SECONDS:
                trail.popleft()
            canvas.path([point for _, point in trail], colour_of(track))
        canvas.findings(self._findings, by_track=True)
        for row, text in enumerate(reversed(panel), 1):
            canvas.tag(text, (0, 1), PANEL, rows=-row)

    def _count_in(self, zone: str | None) -> str:
        counts = sorted((label, n) for (place, label), n in self._counts.items() if place == zone)
        return ", ".join(f"{number} {label}" for label, number in counts) or ("0" if zone else "")
