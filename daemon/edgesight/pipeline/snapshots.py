"""Pictures with findings drawn on them, and the best frame of each label's latest track."""

import colorsys
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import masks_on, pinned
from edgesight.tracking.track import Track
from edgesight.values.geometry import Point, Polygon, shrunk
from edgesight.values.results import (
    SNAPSHOT_EVENTS,
    Classification,
    Detection,
    Event,
    Finding,
    Keypoint,
    Pose,
    Segment,
    Snapshot,
)
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)

Colour = tuple[int, int, int]  # blue first

FONT = cv2.FONT_HERSHEY_SIMPLEX
INK: Colour = (16, 16, 16)
TENTATIVE: Colour = (170, 170, 170)
SHOWN_ID_LENGTH = 4
MIN_KEYPOINT_SCORE = 0.2
COCO_KEYPOINTS = 17
BONES = (
    (0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10),
    (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16),
)  # fmt: skip


MAX_SIDE = 1280
MIN_QUALITY_GAIN = 1.15  # times the quality of the best so far
RESEND_SECONDS = 3.0


def encode_jpeg(rgb: Array, findings: Sequence[Finding] = (), *, quality: int = 80) -> bytes:
    """The picture with the findings on it, the best on top."""
    canvas = Canvas(rgb)
    canvas.findings(findings)
    _, jpeg = cv2.imencode(".jpg", canvas.pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return jpeg.tobytes()


def event_jpeg(picture: Picture, event: Event) -> bytes:
    """The frame with the event's track boxed, and no other."""
    return _annotated(picture, _subject_of(event))


def _subject_of(event: Event) -> Detection:
    return Detection(event.label, 0, event.score, event.box, event.track)


def _annotated(picture: Picture, detection: Detection) -> bytes:
    return encode_jpeg(picture.rgb(shrunk((picture.width, picture.height), MAX_SIDE)), [detection])


def colour_of(label: str) -> Colour:
    """A bright colour, always the same for the same text."""
    red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(label.encode()) % 360 / 360, 0.65, 255)
    return int(blue), int(green), int(red)


class Canvas:
    """A copy of a picture to draw on, in OpenCV's order of blue first. Points are fractions of it."""

    def __init__(self, rgb: Array) -> None:
        self.pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        self._height, self._width = rgb.shape[:2]
        self._stroke = max(round(max(self._width, self._height) / 450), 1)
        self._font_scale = max(max(self._width, self._height) / 1500, 0.4)
        self._line_height = round(self._font_scale * 36)

    def rgb(self) -> Array:
        """What has been drawn, with red first."""
        return cv2.cvtColor(self.pixels, cv2.COLOR_BGR2RGB)

    def findings(self, findings: Sequence[Finding], *, by_track: bool = False) -> None:
        """The best on top. With `by_track`, a box has its track's colour and the start of its id."""
        for rank, found in reversed(list(enumerate(findings))):
            match found:
                case Detection():
                    self._detection(found, by_track)
                case Classification():
                    self.tag(f"{found.label} {found.score:.0%}", (0, 0), colour_of(found.label), rows=rank)
                case Pose():
                    self._keypoints(found.keypoints, colour_of("person"))
                case Segment():
                    colour, shown_id = (
                        colour_of(found.track or found.label),
                        (found.track or "")[:SHOWN_ID_LENGTH],
                    )
                    self._mask(found.polygons, colour)
                    self.tag(f"{found.label} {shown_id}".rstrip(), found.box[:2], colour)

    def path(self, points: Sequence[Point], colour: Colour, *, closed: bool = False) -> None:
        """A line through the points."""
        corners = np.array([self._at(*point) for point in points], np.int32)
        cv2.polylines(self.pixels, [corners], closed, colour, self._stroke, cv2.LINE_AA)

    def tag(self, text: str, corner: Point, colour: Colour, *, rows: int = 0) -> None:
        """Text on a patch of colour, moved down by some rows of text."""
        (x, y), margin = self._at(*corner), self._line_height // 4
        width = cv2.getTextSize(text, FONT, self._font_scale, 1)[0][0] + 2 * margin
        x, y = max(min(x, self._width - width), 0), max(y + rows * self._line_height, 0)
        cv2.rectangle(self.pixels, (x, y), (x + width, y + self._line_height), colour, cv2.FILLED)
        baseline = (x + margin, y + self._line_height - margin)
        cv2.putText(self.pixels, text, baseline, FONT, self._font_scale, INK, 1, cv2.LINE_AA)

    def _detection(self, found: Detection, by_track: bool) -> None:
        text, colour = f"{found.label} {found.score:.0%}", colour_of(found.label)
        if by_track:
            text, colour = (
                (f"{found.label} {found.track[:SHOWN_ID_LENGTH]}", colour_of(found.track))
                if found.track
                else (text, TENTATIVE)
            )
        if found.polygons:
            self._mask(found.polygons, colour)
        self._keypoints(found.keypoints or (), colour)
        cv2.rectangle(self.pixels, self._at(*found.box[:2]), self._at(*found.box[2:]), colour, self._stroke)
        self.tag(text, found.box[:2], colour, rows=-1)

    def _keypoints(self, keypoints: Sequence[Keypoint], colour: Colour) -> None:
        seen = {n: self._at(p.x, p.y) for n, p in enumerate(keypoints) if p.score >= MIN_KEYPOINT_SCORE}
        for start, end in BONES if len(keypoints) == COCO_KEYPOINTS else ():
            if start in seen and end in seen:
                cv2.line(self.pixels, seen[start], seen[end], colour, self._stroke, cv2.LINE_AA)
        for point in seen.values():
            cv2.circle(self.pixels, point, 2 * self._stroke, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)

    def _mask(self, polygons: Sequence[Polygon], colour: Colour) -> None:
        outlines = [np.array([self._at(*point) for point in polygon], np.int32) for polygon in polygons]
        tinted = cv2.fillPoly(self.pixels.copy(), outlines, colour)
        cv2.addWeighted(tinted, 0.4, self.pixels, 0.6, 0, dst=self.pixels)
        cv2.polylines(self.pixels, outlines, True, colour, self._stroke, cv2.LINE_AA)

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(x * (self._width - 1)), round(y * (self._height - 1))


@dataclass
class _BestFrame:
    track: Track
    quality: float
    sent_at: float
    unsent: tuple[Picture, Detection] | None = None


class Snapshots:
    """Holds a frame for each label and each unsettled crossing, and encodes only what it sends."""

    def __init__(self) -> None:
        self._best: dict[str, _BestFrame] = {}
        self._unsettled: dict[str | None, Picture] = {}  # by track: where it was observed just over a line

    def update(self, frame: Frame, started: Sequence[Track]) -> list[Snapshot]:
        """A snapshot of each track that has just started. A better view of another is kept for later."""
        self._best |= {track.label: _BestFrame(track, track.quality, frame.position) for track in started}
        for best in self._best.values():
            if (
                best.track.observed_at == frame.position
                and best.track.quality > MIN_QUALITY_GAIN * best.quality
            ):
                best.quality, best.unsent = best.track.quality, (frame.picture, _detection_of(best.track))
        return [each for track in started for each in _render(frame.picture, _detection_of(track))]

    def of_events(self, frame: Frame, events: Sequence[Event], pending: Sequence[Track]) -> list[Snapshot]:
        """One for each `enter`, `dwell` and `cross`. A `pending` track may cross only once it has gone."""
        ending = {event.track for event in events if event.type == "end"}
        by_track: dict[str, list[Snapshot]] = {}
        snapshots = []
        for event in events:
            if event.type in SNAPSHOT_EVENTS and event.type != "start" and event.track:  # see `update`
                if event.track not in by_track:
                    earlier = self._unsettled.get(event.track) if event.track in ending else None
                    by_track[event.track] = _render(earlier or frame.picture, _subject_of(event))
                snapshots += [
                    replace(each, zone=event.zone, line=event.line) for each in by_track[event.track]
                ]
        self._unsettled = {
            track.id: frame.picture if track.is_observed else self._unsettled.get(track.id, frame.picture)
            for track in pending
        }
        return snapshots

    def take_due(self, now: float, ended: Sequence[Track]) -> list[Snapshot]:
        """The better views that have waited long enough, or whose track has ended."""
        due: list[Snapshot] = []
        for best in self._best.values():
            if best.unsent and (now - best.sent_at >= RESEND_SECONDS or best.track in ended):
                due += _render(*best.unsent)
                best.sent_at, best.unsent = now, None
        return due


def _detection_of(track: Track) -> Detection:
    return replace(track.detection, label=track.label, track=track.id)


def _render(picture: Picture, detection: Detection) -> list[Snapshot]:
    assert detection.track
    picture = pinned(picture)
    try:
        jpeg = _annotated(picture, detection)
        return [Snapshot(detection.track, detection.label, jpeg, masks=masks_on(picture).polygons)]
    except Exception:  # whatever it was, the event must not wait for its picture
        log.exception("track %s gets no snapshot", detection.track)
        return []
