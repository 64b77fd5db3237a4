"""Running a feed, and looking at what it gives."""

import io
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended
from edgesight.cameras.reader import CameraReader
from edgesight.config.schema import CameraConfig

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


@contextmanager
def watching(source, scene=None, state_dir=None, **keys):
    reader = CameraReader(
        "porch", CameraConfig(source=str(source), **{"fps": 0} | keys), scene=scene, state_dir=state_dir
    )
    reader.start()
    try:
        yield reader
    finally:
        reader.stop()


def until(reader, kind, seconds=40):
    """Everything up to and including the next item of this kind."""
    items, deadline = [], time.monotonic() + seconds
    while not items or not isinstance(items[-1], kind):
        item = reader.take(deadline - time.monotonic())
        assert time.monotonic() < deadline, f"no {kind.__name__} after {items[-3:]}"
        items += [item] if item else []
    return items


def next_of(reader, kind):
    return until(reader, kind)[-1]


def frames_in(items):
    return [item for item in items if isinstance(item, Frame)]


def play(source, **keys):
    """All that a file gives, as fast as it can."""
    with watching(source, **{"realtime": False} | keys) as reader:
        return until(reader, Ended)


def is_colour(picture, colour, within=4):
    return np.abs(picture.rgb((16, 16)).astype(int) - colour).max() <= within


def encoded(colour=RED, size=(64, 48), kind="JPEG", mode="RGB", **options):
    content = io.BytesIO()
    Image.new(mode, size, colour).save(content, kind, **options)
    return content.getvalue()
