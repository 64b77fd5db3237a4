"""A colour that no overlay has, for tests to hide under a privacy mask and then look for."""

import cv2
import numpy as np

MARKER = (255, 0, 255)  # the same with red first or blue first


def shows_marker(picture):
    """For pixels, or a JPEG."""
    if isinstance(picture, bytes):
        picture = cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_COLOR)
    return bool((np.abs(picture.astype(int) - MARKER).max(axis=2) < 45).any())


def polygon_of(box):
    x0, y0, x1, y1 = box
    return ((x0, y0), (x1, y0), (x1, y1), (x0, y1))
