"""The graphs that go before and after a model on a GPU. They use only ops that stay there."""

from collections.abc import Sequence

import numpy as np

from edgesight import graph as g
from edgesight.geometry import Size
from edgesight.vision.fitting import LETTERBOX_GREY, fit

LUMA = (0.299, 0.587, 0.114)


def frame_to_input(
    frame: Size,
    dtype: str,
    *,
    size: Size,
    channels: int,
    channels_first: bool,
    mean: Sequence[float],
    std: Sequence[float],
    resize: str,
) -> g.Graph:
    """RGB bytes to what a model takes. The keywords are a PixelFormat's. A frame to crop comes cropped."""
    rgb = g.placeholder("frame", (1, frame[1], frame[0], 3), "uint8")
    _, (width, height), (top, bottom, left, right), _ = fit(resize, frame, size)
    x = g.resize(g.cast(rgb, "float32"), height, width)
    if (width, height) != tuple(size):
        x = g.pad(x - LETTERBOX_GREY, [(0, 0), (top, bottom), (left, right), (0, 0)]) + LETTERBOX_GREY
    if channels == 1:
        x = g.conv2d(x, np.reshape(LUMA, (1, 1, 1, 3)))
    x = (x - np.resize(mean, channels)) * (1 / np.resize(std, channels))
    if dtype != "float32":
        x = g.cast(g.floor(g.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max) + 0.5), dtype)
    return g.Graph(rgb, x.transpose(0, 3, 1, 2) if channels_first else x)


def condense(shape: Sequence[int], decoder: str, *, transposed: bool) -> g.Graph:
    """Of a score for every class at every place, only the best and whose it is."""
    scores = g.placeholder("scores", shape)
    if decoder == "segmentation":
        return g.Graph(scores, g.arg_max(scores, 1 if transposed else 3))
    is_v5 = decoder == "yolov5"
    rows = scores if is_v5 != transposed else scores.transpose(0, 2, 1)
    by_class = rows[..., 5:] if is_v5 else rows[..., 4:]
    best = g.reduce_max(by_class, -1, keepdims=True)
    class_ids = g.cast(g.arg_max(by_class), "float32")[..., None]
    return g.Graph(
        scores, g.concatenate([rows[..., :4], best * rows[..., 4:5] if is_v5 else best, class_ids], -1)
    )
