"""A tiny detector and a scene for it, to try everything else with nothing to download.

The detector finds at most one strongly red, one green and one blue thing, by the rows and columns they touch.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight.values.geometry import Box, Size
from edgesight.values.tensors import Array

LABELS = ("red", "green", "blue")
SIDE = 128
FAINTEST, FULLEST = 60, 100  # how far a channel must stand above the others to begin to count, and in full
EVEN_ODDS_PIXELS = 6  # a patch of this many scores 0.5

COLOURS = ((220, 45, 40), (40, 200, 60), (45, 70, 225))
RADIUS = 0.11  # of the picture's height
CROSSING_FRAMES, CYCLE_FRAMES = 60, 120


def write_detector(path: Path) -> Path:
    """Save the detector with its labels."""
    return detector().save(path, labels=LABELS, decoder="ssd", resize="stretch", mean=[0], std=[1])


def detector() -> g.Graph:
    """A graph with an SSD's outputs: boxes (top, left, bottom, right), classes, scores and a count."""
    image = g.placeholder("image", (1, SIDE, SIDE, 3), "uint8", scale=1.0)
    masks = _colour_masks(g.dequantise(image))
    top, bottom = _extent(g.reduce_max(masks, 2))
    left, right = _extent(g.reduce_max(masks, 1))
    pixels = g.reduce_sum(masks, (1, 2))
    outputs = {
        "boxes": g.stack([top, left, bottom, right], -1),
        "classes": g.constant([range(len(LABELS))], "float32"),
        "scores": pixels / (pixels + EVEN_ODDS_PIXELS),
        "count": g.constant([len(LABELS)], "float32"),
    }
    return g.Graph(image, outputs)


def _colour_masks(rgb: g.Tensor) -> g.Tensor:
    """1 where a channel stands well above both of the others, 0 where it doesn't."""
    own = np.eye(3).reshape(3, 1, 1, 3)
    lead = g.minimum(*(g.conv2d(rgb, own - np.roll(own, shift, axis=0)) for shift in (1, 2)))
    return g.clip((lead - FAINTEST) * (1 / (FULLEST - FAINTEST)), 0, 1)


def _extent(touched: g.Tensor) -> tuple[g.Tensor, g.Tensor]:
    """Where each colour starts and ends along an axis, as fractions of it."""
    touched = g.clip(touched * 100 - 50, 0, 1)
    far_edges = np.arange(1, SIDE + 1).reshape(1, SIDE, 1) / SIDE
    start, end = 1 - g.reduce_max(touched * far_edges[:, ::-1], 1), g.reduce_max(touched * far_edges, 1)
    return g.minimum(start, end), end  # an absent colour gets an empty box, not an inverted one


def scene_frames(count: int, size: Size = (640, 360)) -> Iterator[Array]:
    """A red disc, a green square and a blue diamond take turns to cross a grey floor. Best at 10 fps."""
    width, height = size
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
    floor = 90 + 50 * y + 12 * ((x * 16).astype(int) + (y * 9).astype(int) & 1)
    backdrop = np.repeat(floor.astype(np.uint8)[..., None], 3, axis=2)
    for index in range(count):
        frame = backdrop.copy()
        for class_id, (x0, y0, x1, y1) in scene_boxes(index, size).items():
            across, down = abs(2 * x - x0 - x1) / (x1 - x0), abs(2 * y - y0 - y1) / (y1 - y0)
            distance = (np.hypot, np.maximum, np.add)[class_id](across, down)
            frame[distance <= 1] = COLOURS[class_id]
        yield frame


def scene_boxes(index: int, size: Size = (640, 360)) -> dict[int, Box]:
    """Where the shapes are in one frame, by class. A box overhangs the edge as its shape comes and goes."""
    half_width = RADIUS * size[1] / size[0]
    boxes = {}
    for class_id in range(len(LABELS)):
        since_start = index - class_id * CYCLE_FRAMES // len(LABELS)
        progress = since_start % CYCLE_FRAMES / CROSSING_FRAMES
        if since_start >= 0 and 0 < progress < 1:
            travelled = progress * (1 + 2 * half_width) - half_width
            x, y = (1 - travelled if class_id % 2 else travelled), 0.25 * (class_id + 1)
            boxes[class_id] = (x - half_width, y - RADIUS, x + half_width, y + RADIUS)
    return boxes
