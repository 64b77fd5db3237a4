"""Reads a decoded frame's colour range and matrix."""

from fractions import Fraction

import av
import numpy as np

from edgesight.cameras.yuv import BT601, BT709, BT2020, Colours, matrix_to_rgb

_SHARES = {1: BT709, 9: BT2020, 10: BT2020}  # by FFmpeg's AVColorSpace; like FFmpeg, we take others as BT.601
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_TEST_YUV = (60, 140, 170)  # comes out clearly different under each range and matrix


class ColourReader:
    """For one stream. Where colours must be measured, that is done once for each layout and size."""

    def __init__(self) -> None:
        self._measured: dict[tuple[str, int, int], Colours] = {}

    def read(self, frame: av.VideoFrame) -> Colours:
        if hasattr(frame, "colorspace"):
            return _tagged_colours(frame)
        shape = frame.format.name, frame.width, frame.height
        if shape not in self._measured:
            self._measured = {shape: measure_colours(frame)}
        return self._measured[shape]


def _tagged_colours(frame: av.VideoFrame) -> Colours:
    full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    return Colours(_SHARES.get(frame.colorspace, BT601), full_range)


def measure_colours(frame: av.VideoFrame) -> Colours:
    """PyAV 10 hides a frame's tags, but FFmpeg's filters obey them: paint a known colour, and look."""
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
