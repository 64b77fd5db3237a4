"""Where a picture goes in a model's input. OpenCV and the GPU's stage both follow this."""

from typing import NamedTuple

from edgesight.geometry import WHOLE, Box, Size

LETTERBOX_GREY = 114  # what YOLO models are trained with


class Fit(NamedTuple):
    shown: Box  # the part of the picture that is used
    size: Size  # what that part is stretched to
    margins: tuple[int, int, int, int]  # of grey round it: top, bottom, left, right
    window: Box  # what the whole input covers, in fractions of the picture


def fit(resize: str, picture: Size, size: Size) -> Fit:
    zooms = size[0] / picture[0], size[1] / picture[1]
    if resize == "letterbox":
        width, height = (max(round(side * min(zooms)), 1) for side in picture)
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        right, bottom = size[0] - width - left, size[1] - height - top
        window = (-left / width, -top / height, 1 + right / width, 1 + bottom / height)
        return Fit(WHOLE, (width, height), (top, bottom, left, right), window)
    if resize == "crop":
        x, y = ((1 - zoom / max(zooms)) / 2 for zoom in zooms)
        return Fit((x, y, 1 - x, 1 - y), size, (0, 0, 0, 0), (x, y, 1 - x, 1 - y))
    return Fit(WHOLE, size, (0, 0, 0, 0), WHOLE)
