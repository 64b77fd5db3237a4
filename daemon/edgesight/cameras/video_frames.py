"""FFmpeg's decoded frames as pictures, in their own colours."""

from __future__ import annotations

from fractions import Fraction

import av
import numpy as np

from edgesight.cameras.frame import (
    BT601,
    BT709,
    BT2020,
    Colours,
    Picture,
    RgbPicture,
    YuvPicture,
    in_true_shape,
    matrix_to_rgb,
    turned,
)
from edgesight.values.tensors import Array

_PLANAR = {f"yuv{j}{sampling}p" for j in ("", "j") for sampling in (410, 411, 420, 422, 440, 444)}
_SHARES = {1: BT709, 9: BT2020, 10: BT2020}  # by FFmpeg's AVColorSpace; like FFmpeg, we take others as BT.601
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_TEST_YUV = (60, 140, 170)  # comes out clearly different under each range and matrix


def picture_of(
    frame: av.VideoFrame, colours: Colours, clockwise: int = 0, aspect: float = 1.0, *, copy: bool = False
) -> Picture:
    """A frame as a picture; `aspect` is its pixels'. Without `copy`, it may share the frame's memory."""
    return turned(in_true_shape(_as_stored(frame, colours, copy), aspect), clockwise)


def rotation_of(frame: av.VideoFrame) -> int:
    """The degrees clockwise that make it upright. Phones record sideways; PyAV 10 doesn't tell."""
    return round(-getattr(frame, "rotation", 0) / 90) % 4 * 90


def _as_stored(frame: av.VideoFrame, colours: Colours, copy: bool = False) -> Picture:
    layout = frame.format.name
    if layout in _PLANAR or layout == "nv12":
        chroma = [_plane(frame, 1, channels=2)] if layout == "nv12" else [_plane(frame, 1), _plane(frame, 2)]
        luma, *chroma = (plane.copy() if copy else plane for plane in (_plane(frame, 0), *chroma))
        return YuvPicture(luma, chroma, colours)
    if layout == "yuyv422":
        pairs = _plane(frame, 0, channels=2)
        chroma = [pairs[:, 0::2, 1].copy(), pairs[:, 1::2, 1].copy()]
        return YuvPicture(pairs[..., 0].copy(), chroma, colours)
    if layout.startswith(("yuv", "p010")):  # more than eight bits, or with alpha
        return _as_stored(frame.reformat(format="yuv420p"), colours)
    pixels = frame.to_ndarray(format="rgb24")
    return RgbPicture(pixels.copy() if copy else pixels)


def _plane(frame: av.VideoFrame, index: int, channels: int = 1) -> Array:
    plane = frame.planes[index]
    content: Array = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    rows = content.reshape(plane.height, plane.line_size)
    pixels = rows[:, : plane.width * channels]
    return pixels if channels == 1 else pixels.reshape(plane.height, plane.width, channels)


class ColourReader:
    """Finds one stream's colours. Any measuring is done once for each layout and size."""

    def __init__(self) -> None:
        self._measured: dict[tuple[str, int, int], Colours] = {}

    def read(self, frame: av.VideoFrame) -> Colours:
        """Return the colours in the frame's tags, or measure them where PyAV hides those."""
        if hasattr(frame, "colorspace"):
            full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
            return Colours(_SHARES.get(frame.colorspace, BT601), full_range)
        shape = frame.format.name, frame.width, frame.height
        if shape not in self._measured:
            self._measured = {shape: measure_colours(frame)}
        return self._measured[shape]


def measure_colours(frame: av.VideoFrame) -> Colours:
    """Find a frame's colours by converting a known one. FFmpeg's filters obey the tags that PyAV 10 hides."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    paint = "y={}*pow(2,{bits}-8):u={}*pow(2,{bits}-8):v={}*pow(2,{bits}-8)"
    steps = [
        graph.add("crop", "min(iw,4):min(ih,4)"),
        graph.add("lutyuv", paint.format(*_TEST_YUV, bits=frame.format.components[0].bits)),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ]
    for before, after in zip([source, *steps], steps, strict=False):
        before.link_to(after)
    graph.configure()
    graph.push(frame)
    seen = graph.pull().to_ndarray()[0, 0]
    known = [Colours(shares, full) for shares in (BT601, BT709, BT2020) for full in (False, True)]
    return min(known, key=lambda colours: np.abs(matrix_to_rgb(colours) @ (*_TEST_YUV, 1) - seen).sum())
