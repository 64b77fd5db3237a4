"""Wraps FFmpeg's decoded frames as pictures, without copying them where the layout allows."""

import av
import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.cameras.views import turned
from edgesight.cameras.yuv import Colours, YuvPicture
from edgesight.tensors import Array

_PLANAR = {f"yuv{j}{sampling}p" for j in ("", "j") for sampling in (410, 411, 420, 422, 440, 444)}


def picture_of(frame: av.VideoFrame, colours: Colours) -> Picture:
    anticlockwise = getattr(frame, "rotation", 0)  # phones record sideways; PyAV 10 doesn't tell
    return turned(_as_stored(frame, colours), round(-anticlockwise / 90) % 4 * 90)


def _as_stored(frame: av.VideoFrame, colours: Colours) -> Picture:
    layout = frame.format.name
    if layout in _PLANAR:
        return YuvPicture(_plane(frame, 0), [_plane(frame, 1), _plane(frame, 2)], colours)
    if layout == "nv12":
        return YuvPicture(_plane(frame, 0), [_plane(frame, 1, channels=2)], colours)
    if layout == "yuyv422":
        pairs = _plane(frame, 0, channels=2)
        chroma = [pairs[:, 0::2, 1].copy(), pairs[:, 1::2, 1].copy()]
        return YuvPicture(pairs[..., 0].copy(), chroma, colours)
    if layout.startswith(("yuv", "p010")):  # more than eight bits, or with alpha
        return _as_stored(frame.reformat(format="yuv420p"), colours)
    return RgbPicture(frame.to_ndarray(format="rgb24"))


def _plane(frame: av.VideoFrame, index: int, channels: int = 1) -> Array:
    plane = frame.planes[index]
    content: Array = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    rows = content.reshape(plane.height, plane.line_size)
    pixels = rows[:, : plane.width * channels]
    return pixels if channels == 1 else pixels.reshape(plane.height, plane.width, channels)
