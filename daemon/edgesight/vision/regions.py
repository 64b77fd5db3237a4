"""How to show a model the places that need a look, in as few inputs as possible."""

from collections.abc import Sequence
from typing import NamedTuple

from edgesight.geometry import WHOLE, Box, Size, clip_box
from edgesight.models.model import PixelFormat
from edgesight.vision.boxes import centre, padded, shared_area, sides, union
from edgesight.vision.mosaic import WHOLE_FRAME, Mosaic, Tile

OBJECT_PIXELS = 96  # an object's longer side on the input, at which small detectors are reliable
OBJECT_SHARE = 0.33  # of the input's side, if that is less
MARGIN = 0.2  # around an object, of its longer side
SMALLEST_OBJECT = 32  # frame pixels; magnifying a smaller one further shows nothing more
SPARE_ZOOM = 1.5  # spare room magnifies a crop by up to this, and the rest shows its surroundings
SQUEEZE = 1.2  # crops shrink by up to this to spare another input
MOST_TILES = 8  # many SSD models report ten boxes at most

# Overlapping quarters, for small things that don't move.
SWEEP: tuple[Mosaic, ...] = tuple(
    (Tile((x0, y0, x1, y1), WHOLE),)
    for y0, y1 in ((0.4, 1.0), (0.0, 0.6))
    for x0, x1 in ((0.0, 0.6), (0.4, 1.0))
)


class Target(NamedTuple):
    box: Box
    is_due: bool = True  # if not, it only fills spare room
    reach: tuple[float, float] = (0.0, 0.0)  # how far from the box the object may be


class _Crop(NamedTuple):
    window: Box
    zoom: float  # input pixels for each frame pixel
    width: float  # as shares of the input
    height: float
    is_due: bool


class Regions:
    def __init__(self, frame: Size, pixels: PixelFormat) -> None:
        self._frame = frame
        self._input = pixels.size
        self._object_pixels = min(OBJECT_PIXELS, OBJECT_SHARE * min(pixels.size))
        zooms = pixels.size[0] / frame[0], pixels.size[1] / frame[1]
        self._whole_zooms = zooms if pixels.resize == "stretch" else (min(zooms), min(zooms))
        self.loses_detail = min(zooms) < 0.75  # when shown the whole frame

    def is_large(self, box: Box) -> bool:
        """True if the whole frame shows it as well as a crop would."""
        (width, height), (zoom_x, zoom_y) = self._pixels_of(box), self._whole_zooms
        return max(width * zoom_x, height * zoom_y) >= self._object_pixels

    def plan(self, targets: Sequence[Target], budget: int) -> list[Mosaic]:
        """`targets` come most urgent first. Those that `budget` inputs can't hold are left out."""
        due = [target for target in targets if target.is_due]
        # With one input to spend, large and small objects take turns by urgency.
        is_whole = any(self.is_large(target.box) for target in (due if budget > 1 else due[:1]))
        small = [target for target in targets if not self.is_large(target.box)][: 2 * MOST_TILES * budget]
        sheets: list[list[_Crop]] = []
        for crop in self._merge([self._crop_around(target) for target in small]):
            sheet = next((sheet for sheet in sheets if _shelve([*sheet, crop])), None)
            if sheet:
                sheet.append(crop)
            elif crop.is_due and len(sheets) + is_whole < budget:
                sheets.append([crop])
        return [WHOLE_FRAME] * is_whole + [self._lay_out(sheet) for sheet in sheets]

    def _pixels_of(self, box: Box) -> tuple[float, float]:
        width, height = sides(box)
        return width * self._frame[0], height * self._frame[1]

    def _crop_around(self, target: Target) -> _Crop:
        side = max(*self._pixels_of(target.box), SMALLEST_OBJECT)
        margin_x, margin_y = (MARGIN * side / length for length in self._frame)
        window = clip_box(padded(target.box, margin_x + target.reach[0], margin_y + target.reach[1]))
        crop = self._crop(window, self._object_pixels / side, target.is_due)
        excess = max(crop.width, crop.height) * 1.001
        return crop if excess <= 1 else self._crop(window, crop.zoom / excess, target.is_due)

    def _crop(self, window: Box, zoom: float, is_due: bool) -> _Crop:
        width, height = self._pixels_of(window)
        return _Crop(window, zoom, width * zoom / self._input[0], height * zoom / self._input[1], is_due)

    def _merge(self, crops: list[_Crop]) -> list[_Crop]:
        """Neighbours share a crop where that takes no more room than two."""
        merged: list[_Crop] = []
        for crop in crops:
            for number, other in enumerate(merged):
                if not shared_area(crop.window, other.window):
                    continue
                zoom = max(crop.zoom, other.zoom)
                both = self._crop(union(crop.window, other.window), zoom, crop.is_due or other.is_due)
                room = crop.width * crop.height + other.width * other.height
                if max(both.width, both.height) <= 1 and both.width * both.height <= room:
                    merged[number] = both
                    break
            else:
                merged.append(crop)
        return merged

    def _lay_out(self, sheet: list[_Crop]) -> Mosaic:
        """Shelves and crops are stretched until they fill the input."""
        shelves = _shelve(sheet)
        total_height = sum(shelf[0].height for shelf in shelves)
        tiles, top = [], 0.0
        for shelf in shelves:
            bottom, left = top + shelf[0].height / total_height, 0.0
            total_width = sum(crop.width for crop in shelf)
            for crop in shelf:
                slot = left, top, left + crop.width / total_width, bottom
                tiles.append(Tile(self._window_for(crop, slot), slot))
                left = slot[2]
            top = bottom
        return tiles

    def _window_for(self, crop: _Crop, slot: Box) -> Box:
        width, height = sides(slot)
        spare = min(width / crop.width, height / crop.height, SPARE_ZOOM)
        (x, y), (crop_width, crop_height) = centre(crop.window), sides(crop.window)
        x0, x1 = _span_within_frame(x, crop_width * width / crop.width / spare)
        y0, y1 = _span_within_frame(y, crop_height * height / crop.height / spare)
        return x0, y0, x1, y1


def _span_within_frame(middle: float, length: float) -> tuple[float, float]:
    if middle + length / 2 >= 1:
        return max(1 - length, 0.0), 1.0
    start = max(middle - length / 2, 0.0)
    return start, min(start + length, 1.0)


def _shelve(crops: list[_Crop]) -> list[list[_Crop]]:
    """Rows of crops, each with its tallest first. Empty if they don't fit one input."""
    shelves: list[list[_Crop]] = []
    for crop in sorted(crops, key=lambda crop: -crop.height):
        shelf = next(
            (shelf for shelf in shelves if sum(c.width for c in shelf) + crop.width <= SQUEEZE), None
        )
        if shelf:
            shelf.append(crop)
        else:
            shelves.append([crop])
    fits = len(crops) <= MOST_TILES and sum(shelf[0].height for shelf in shelves) <= SQUEEZE
    return shelves if fits else []
