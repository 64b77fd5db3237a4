"""Masks as polygons."""

import cv2
import numpy as np

from edgesight.geometry import WHOLE, Box, Polygon, area, box_from, clip_box, clip_point, point_from
from edgesight.results import Segment
from edgesight.tensors import Array

MOST_POLYGONS = 32
TOLERANCE_PIXELS = 0.75


def segment_from_mask(mask: Array, label: str, class_id: int, window: Box = WHOLE) -> Segment:
    """`mask` covers `window` of the picture. Polygons are outer edges, the largest first."""
    height, width = mask.shape
    filled = mask.astype(np.uint8)
    x, y, box_width, box_height = cv2.boundingRect(filled)
    box = (x / width, y / height, (x + box_width) / width, (y + box_height) / height)
    share = cv2.countNonZero(filled) / filled.size * area(window)
    return Segment(label, class_id, share, clip_box(box_from(window, box)), _polygons(filled, window))


def _polygons(filled: Array, window: Box) -> tuple[Polygon, ...]:
    # Contours pass through pixel centres. With a row and a column added, they trace the pixels' corners.
    padded = cv2.copyMakeBorder(filled, 0, 1, 0, 1, cv2.BORDER_CONSTANT, value=(0,))
    corners = cv2.dilate(padded, np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:MOST_POLYGONS]
    outlines = [cv2.approxPolyDP(contour, TOLERANCE_PIXELS, closed=True)[:, 0] for contour in largest]
    return tuple(
        tuple(clip_point(point_from(window, (x, y))) for x, y in (outline / filled.shape[::-1]).tolist())
        for outline in outlines
        if len(outline) >= 3
    )
