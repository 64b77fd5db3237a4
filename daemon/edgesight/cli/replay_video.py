"""`replay --video`: each analysed frame with its tracks, zones, lines and counts, as an H.264 MP4."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2

from edgesight.cameras.frame import Frame
from edgesight.cli.replay import describe_crossings
from edgesight.config.schema import CameraConfig
from edgesight.errors import EdgesightError
from edgesight.geometry import Point, Size, fit, point_from
from edgesight.pipeline.filters import anchor_point
from edgesight.pipeline.snapshots import Canvas, Colour, colour_of
from edgesight.results import UNKNOWN, Detection, Finding, Place, Report
from edgesight.tensors import Array

MIN_SIDE, MAX_SIDE = 640, 1920  # of the longer side; text would fill a smaller picture
TRAIL_SECONDS = 4.0
ZONE: Colour = (255, 200, 60)
LINE: Colour = (60, 220, 255)
PANEL: Colour = (235, 235, 235)
TICK = Fraction(1, 1000)
# PyAV converts colour by BT.601, and a browser would take untagged HD video for BT.709.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "colorspace": "smpte170m"}


class ReplayVideo:
    """Frames keep their places in time, so it plays at the clip's own pace whatever `fps` is."""

    def __init__(self, path: Path, camera: CameraConfig) -> None:
        self._path, self._camera = path, camera
        self._findings: tuple[Finding, ...] = ()
        self._counts: Mapping[Place, int] = {}
        self._trails: dict[str, deque[tuple[float, Point]]] = {}
        self._size: Size | None = None
        self._states = dict.fromkeys(camera.states, UNKNOWN)
        self._last_pts = -1
        path.open("wb").close()  # FFmpeg opens it only with the first packet
        with self._wording_errors():
            # `faststart` puts the index first, so that a browser plays it before it has all of it.
            self._container = av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"})
            self._stream = self._container.add_stream(
                "h264", Fraction(camera.fps or 25).limit_denominator(1001)
            )

    def add(self, frame: Frame, report: Report, crossings: Mapping[str, Counter[str]]) -> None:
        """Draw and encode one frame. What a report leaves unchanged is drawn as it was."""
        if report.result:
            self._findings = report.result.findings
        if report.counts is not None:
            self._counts = report.counts
        self._states |= {event.state: event.label for event in report.events if event.state}
        picture = frame.picture.width, frame.picture.height
        self._size = self._size or self._begin(picture)
        # A folder's pictures can differ in shape, and are then centred on black.
        _, size, margins, _ = fit("letterbox", picture, self._size)
        canvas = Canvas(frame.picture.rgb(size))
        self._draw(canvas, frame.position, crossings)
        pixels: Array = cv2.copyMakeBorder(canvas.pixels, *margins, cv2.BORDER_CONSTANT)

        encoded = av.VideoFrame.from_ndarray(pixels, format="bgr24")
        self._last_pts = max(round(frame.position / TICK), self._last_pts + 1)
        encoded.pts, encoded.time_base = self._last_pts, TICK
        with self._wording_errors():
            self._container.mux(self._stream.encode(encoded))

    def close(self) -> None:
        with self._wording_errors(), self._container:
            if self._size:
                self._container.mux(self._stream.encode())

    def _begin(self, picture: Size) -> Size:
        zoom = min(max(max(picture), MIN_SIDE), MAX_SIDE) / max(picture)
        width, height = (max(2 * round(side * zoom / 2), 2) for side in picture)  # 4:2:0 needs even sides
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.options = TICK, dict(ENCODER_OPTIONS)
        return width, height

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

    @contextmanager
    def _wording_errors(self) -> Iterator[None]:
        try:
            yield
        except av.codec.codec.UnknownCodecError:
            raise EdgesightError("--video needs an H.264 encoder, and this FFmpeg has none") from None
        except av.FFmpegError as error:
            raise EdgesightError(f"{self._path}: can't write the video: {error.strerror}") from None
