"""Reads a decoded frame's colour range and matrix."""

import av
import numpy as np

from edgesight.cameras.yuv import BT601, BT709, BT2020, Colours, matrix_to_rgb

_SHARES = {1: BT709, 9: BT2020, 10: BT2020}  # by FFmpeg's AVColorSpace; like FFmpeg, we take others as BT.601
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_TEST_YUV = (60, 140, 170)  # comes out clearly different under each range and matrix


def colours_of(frame: av.VideoFrame) -> Colours:
    if not hasattr(frame, "colorspace"):
        return measure_colours(frame)
    full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    return Colours(_SHARES.get(frame.colorspace, BT601), full_range)


def measure_colours(frame: av.VideoFrame) -> Colours:
    """PyAV 10 hides a frame's tags, but FFmpeg's filters obey them: paint a known colour and see what comes."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format)
    paint = "y={}*pow(2,{bits}-8):u={}*pow(2,{bits}-8):v={}*pow(2,{bits}-8)"
    steps = [
        graph.add("crop", "2:2"),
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
