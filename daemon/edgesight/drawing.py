"""Pictures for people to look at: findings drawn on them, crops of an object, and JPEG."""

import colorsys
import zlib
from collections.abc import Sequence

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.values.geometry import Box, Point, Polygon, centre, clip_box, padded, shrunk, sides
from edgesight.values.results import Classification, Detection, Event, Finding, Keypoint, Pose, Segment
from edgesight.values.tensors import Array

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
CONTEXT = 1.1  # a crop's side, over the longer side of the object


def encode_jpeg(rgb: Array, findings: Sequence[Finding] = (), *, quality: int = 80) -> bytes:
    """Encode a picture as a JPEG, with any findings drawn on it."""
    canvas = Canvas(rgb)
    canvas.findings(findings)
    _, jpeg = cv2.imencode(".jpg", canvas.pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return jpeg.tobytes()


def event_jpeg(picture: Picture, event: Event) -> bytes:
    """A JPEG of the frame with the event's track boxed, and no other."""
    return boxed_jpeg(picture, subject_of(event))


def subject_of(event: Event) -> Detection:
    """The event's track as a finding to draw."""
    return Detection(event.label, 0, event.score, event.box, event.track)


def boxed_jpeg(picture: Picture, detection: Detection) -> bytes:
    """A JPEG of the frame at up to `MAX_SIDE`, with one detection boxed."""
    return encode_jpeg(picture.rgb(shrunk((picture.width, picture.height), MAX_SIDE)), [detection])


def square_around(box: Box, picture: Picture, context: float = CONTEXT) -> Box:
    """The square crop of an object that second models get, and that is saved with its event."""
    (x, y), (width, height) = centre(box), sides(box)
    half = context * max(width * picture.width, height * picture.height) / 2
    return clip_box(padded((x, y, x, y), half / picture.width, half / picture.height))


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
        """Draw them, the best on top. With `by_track`, a box has its track's colour and short id."""
        for rank, found in reversed(list(enumerate(findings))):
            match found:
                case Detection():
                    self._detection(found, by_track)
                case Classification():
                    self.tag(f"{found.label} {found.score:.0%}", (0, 0), colour_of(found.label), rows=rank)
                case Pose():
                    self._keypoints(found.keypoints, colour_of("person"))
                case Segment():
                    colour = colour_of(found.track or found.label)
                    shown_id = (found.track or "")[:SHOWN_ID_LENGTH]
                    self._mask(found.polygons, colour)
                    self.tag(f"{found.label} {shown_id}".rstrip(), found.box[:2], colour)

    def path(self, points: Sequence[Point], colour: Colour, *, closed: bool = False) -> None:
        """Draw a line through the points."""
        corners = np.array([self._at(*point) for point in points], np.int32)
        cv2.polylines(self.pixels, [corners], closed, colour, self._stroke, cv2.LINE_AA)

    def tag(self, text: str, corner: Point, colour: Colour, *, rows: int = 0) -> None:
        """Draw text on a patch of colour, moved down by some rows of text."""
        (x, y), margin = self._at(*corner), self._line_height // 4
        width = cv2.getTextSize(text, FONT, self._font_scale, 1)[0][0] + 2 * margin
        x, y = max(min(x, self._width - width), 0), max(y + rows * self._line_height, 0)
        cv2.rectangle(self.pixels, (x, y), (x + width, y + self._line_height), colour, cv2.FILLED)
        baseline = (x + margin, y + self._line_height - margin)
        cv2.putText(self.pixels, text, baseline, FONT, self._font_scale, INK, 1, cv2.LINE_AA)

    def _detection(self, found: Detection, by_track: bool) -> None:
        text, colour = f"{found.label} {found.score:.0%}", colour_of(found.label)
        if by_track and found.track:
            text, colour = f"{found.label} {found.track[:SHOWN_ID_LENGTH]}", colour_of(found.track)
        elif by_track:
            colour = TENTATIVE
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
