"""Seeded altered copies of a clip, and of its empty scene, as H.264 files."""

import hashlib
import zlib
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from tests.support.samples import sample

SHAKE_PIXELS = 4.0
EMPTY_RATE, EMPTY_SECONDS = 5, 60


@dataclass(frozen=True)
class Copy:
    """How a clip is altered."""

    effect: str = "clean"  # a key of EFFECTS
    mirrored: bool = False
    skipped: int = 0  # frames at the start
    is_reversed: bool = False
    speed: int = 1

    @property
    def name(self):
        words = [self.effect] * (self.effect != "clean") + ["mirrored"] * self.mirrored
        words += ["reversed"] * self.is_reversed + [f"{self.speed}x"] * (self.speed > 1)
        return "-".join(words + [f"later{self.skipped}"] * bool(self.skipped)) or "clean"

    def shift(self, frame):
        """How far the picture of the original's `frame` is moved, in pixels, before any mirroring."""
        if self.effect != "shaken":
            return np.zeros(2)
        sway = np.sin(frame * np.array([0.9, 1.3]))
        jolt = np.random.default_rng([self.seed, frame]).uniform(-1, 1, 2)
        return SHAKE_PIXELS * (0.5 * sway + 0.75 * jolt)

    @property
    def seed(self):
        return zlib.crc32(self.name.encode())


CLEAN = Copy()
REPLAYED = (Copy(mirrored=True), Copy(is_reversed=True), Copy(speed=2))
ALTERED = (
    Copy(mirrored=True),
    Copy(skipped=7),
    Copy("dark"),
    Copy("infrared"),
    Copy("shaken"),
    Copy("rain"),
    Copy("snow"),
    Copy(mirrored=True, skipped=13),
    Copy("dark", mirrored=True, skipped=3),
    Copy("infrared", mirrored=True, skipped=9),
    Copy("shaken", mirrored=True, skipped=5),
    Copy("rain", mirrored=True, skipped=11),
)


def _with_noise(pixels, sigma, chance):
    cv2.setRNGSeed(int(chance.integers(2**31)))
    noise = cv2.randn(np.empty(pixels.shape[:2], np.int16), 0, sigma)
    return cv2.add(pixels, cv2.merge([noise] * 3), dtype=cv2.CV_8U)


def _dark(pixels, chance):
    return _with_noise(cv2.convertScaleAbs(pixels, alpha=0.4), 2, chance)


def _infrared(pixels, chance):
    """Grey, with plants and dyes brighter than by day, less contrast, and sensor noise."""
    grey = cv2.transform(pixels, np.array([[0.42, 0.36, 0.02, 25]]))
    return _with_noise(cv2.merge([cv2.GaussianBlur(grey, (3, 3), 0.7)] * 3), 3, chance)


def _rain(pixels, chance):
    height, width = pixels.shape[:2]
    streaks = np.zeros((height, width), np.uint8)
    for x, y, length, level in chance.uniform((0, -30, 12, 40), (width, height, 40, 130), (300, 4)).tolist():
        cv2.line(streaks, (int(x), int(y)), (int(x + length / 5), int(y + length)), level, 1, cv2.LINE_AA)
    return _whitened(pixels, streaks)


def _snow(pixels, chance):
    height, width = pixels.shape[:2]
    flakes = np.zeros((height, width), np.uint8)
    for x, y, radius, level in chance.uniform((0, 0, 1, 140), (width, height, 5, 255), (200, 4)).tolist():
        cv2.circle(flakes, (int(x), int(y)), int(radius), level, -1, cv2.LINE_AA)
    return _whitened(pixels, cv2.blur(flakes, (3, 3)))


def _whitened(pixels, opacity):
    return cv2.add(pixels, cv2.multiply(cv2.bitwise_not(pixels), cv2.merge([opacity] * 3), scale=1 / 255))


EFFECTS = {"clean": None, "shaken": None, "dark": _dark, "infrared": _infrared, "rain": _rain, "snow": _snow}


def alter(pixels, copy, frame):
    """The copy's picture for the original's `frame`."""
    if effect := EFFECTS[copy.effect]:
        pixels = effect(pixels, np.random.default_rng([copy.seed, frame]))
    if (shift := copy.shift(frame)).any():
        move = np.column_stack([np.eye(2), shift])
        pixels = cv2.warpAffine(pixels, move, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return cv2.flip(pixels, 1) if copy.mirrored else pixels


def copy_of(clip, copy, folder, *, empty=False):
    """The path of a copy, which is made once in `folder`. An empty scene is the clip's median frame."""
    original = sample(clip)
    if copy == CLEAN and not empty:
        return original
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    path = folder / f"{Path(clip).stem}-{'empty-' * empty}{copy.name}-{version}.mp4"
    if not path.exists():
        with av.open(str(original)) as source:
            rate, frames = source.streams.video[0].average_rate, source.decode(video=0)
            if empty:
                some = [frame.to_ndarray(format="rgb24") for frame in islice(frames, 0, None, 25)]
                median = np.median(some, axis=0).astype(np.uint8)
                rate, pictures = Fraction(EMPTY_RATE), [median] * (EMPTY_RATE * EMPTY_SECONDS)
            else:
                pictures = (frame.to_ndarray(format="rgb24") for frame in frames)
            kept = islice(
                enumerate(_backwards(pictures) if copy.is_reversed else pictures), copy.skipped, None
            )
            _encode((alter(pixels, copy, frame) for frame, pixels in kept), rate * copy.speed, path)
    return path


def _backwards(pictures):
    """They wait as JPEGs, since a whole clip's pixels take gigabytes."""
    packed = [cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 97])[1] for pixels in pictures]
    return (cv2.imdecode(each, cv2.IMREAD_COLOR) for each in reversed(packed))


def _encode(pictures, rate, path):
    partial = path.with_suffix(".partial")
    with av.open(str(partial), "w", format="mp4") as output:
        # With one thread, the bytes don't depend on the number of cores.
        rate = Fraction(rate).limit_denominator(1001)
        stream = output.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "26", "threads": "1"})
        for number, pixels in enumerate(pictures):
            if not number:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        output.mux(stream.encode())
    partial.replace(path)
