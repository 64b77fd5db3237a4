"""Several crops of a frame in one model input, and the detections in it back on the frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture, cut
from edgesight.config.schema import CameraConfig
from edgesight.geometry import (
    WHOLE,
    Box,
    Size,
    area,
    box_from,
    box_within,
    centre,
    clip_box,
    grown,
    iou,
    padded,
    share_inside,
    shared_area,
    sides,
    union,
)
from edgesight.inference.predictor import Predictor
from edgesight.models.model import PixelFormat
from edgesight.pipeline.rules import LabelFilter
from edgesight.results import Detection, Result
from edgesight.tensors import Array
from edgesight.tracking.track import Sighting, Track

IN_ONE_TILE = 0.75  # the least share of a box; one that straddles a seam is an artefact of it
SEAM = 0.012  # of the input's side


OBJECT_PIXELS = 96  # an object's longer side on the input, at which small detectors are reliable
OBJECT_SHARE = 0.33  # of the input's side, if that is less
MARGIN = 0.2  # around an object, of its longer side
SMALLEST_OBJECT = 32  # frame pixels; magnifying a smaller one further shows nothing more
SPARE_ZOOM = 1.5  # spare room magnifies a crop by up to this, and the rest shows its surroundings
SQUEEZE = 1.2  # crops shrink by up to this to spare another input
MOST_TILES = 8  # many SSD models report ten boxes at most


UNSURE = 0.6  # of the threshold; such a score can keep a track going, but not begin one
# Crops give a post or a shadow many chances to pass for an object, so the bar is this much nearer to 1.
CROP_BAR = 0.2
MIDDLING = 0.3  # of the way from the threshold to 1
WHOLE_FRAME_CREDIT = 0.35  # two such sightings confirm a track, but not one that crops fail to bear out
SAME_OBJECT = 0.45
PART = 0.8
MOST_LEADS = 4


class Tile(NamedTuple):
    window: Box  # on the frame
    slot: Box  # on the model's input


Mosaic = Sequence[Tile]  # its slots cover the input
WHOLE_FRAME: Mosaic = (Tile(WHOLE, WHOLE),)


class Placed(NamedTuple):
    detection: Detection
    window: Box
    is_cut: bool  # by its tile, so the object may go on beyond the box


class _Part(Picture):
    """Keeps its shape, for the model to stretch or pad as it was trained to."""

    def __init__(self, picture: Picture, window: Box) -> None:
        self._picture, self._window = picture, window
        self.width, self.height = picture.size_of(window)

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._picture.rgb(size, box_from(self._window, window))


class Shown(Picture):
    """Keeps the pixels that the model was given, which are cheaper to read again than the frame's."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.width, self.height = picture.width, picture.height

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        self._pixels, self._window = self._picture.rgb(size, window), window
        return self._pixels

    def pixels_under(self, box: Box) -> Array:
        return cut(self._pixels, box_within(self._window, box))


def compose(picture: Picture, mosaic: Mosaic, size: Size) -> Picture:
    if mosaic is WHOLE_FRAME:
        return picture
    if len(mosaic) == 1:
        return _Part(picture, mosaic[0].window)
    width, height = size
    canvas = np.zeros((height, width, 3), np.uint8)
    for window, (x0, y0, x1, y1) in mosaic:
        slot = canvas[round(y0 * height) : round(y1 * height), round(x0 * width) : round(x1 * width)]
        slot[:] = picture.rgb((slot.shape[1], slot.shape[0]), window)
    return RgbPicture(canvas)


def place(found: Detection, mosaic: Mosaic) -> Placed | None:
    if mosaic is WHOLE_FRAME:
        return Placed(found, WHOLE, is_cut=False)
    for window, slot in mosaic:
        if share_inside(found.box, slot) >= IN_ONE_TILE:
            left, top, right, bottom = slot
            x0, y0, x1, y1 = found.box
            gaps = x0 - left, y0 - top, right - x1, bottom - y1
            is_cut = any(gap < SEAM and 0 < edge < 1 for gap, edge in zip(gaps, window, strict=True))
            box = box_from(window, clip_box(box_within(slot, found.box)))
            return Placed(Detection(found.label, found.class_id, found.score, box), window, is_cut)
    return None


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


class Look(NamedTuple):
    sightings: list[Sighting]
    leads: list[Box]  # places that deserve a better view
    results: list[Result]


class _Find(NamedTuple):
    detection: Detection
    window: Box
    pixels: Array


class Looker:
    def __init__(
        self, config: CameraConfig, predictor: Predictor, input_size: Size, threshold: float
    ) -> None:
        self._predictor = predictor
        self._input_size = input_size
        self._threshold = threshold
        self._labels = LabelFilter(config.labels)
        self._areas = config.min_area, config.max_area

    def look(self, picture: Picture, plan: Sequence[Mosaic], tracks: Sequence[Track]) -> Look:
        results, leads = [], []
        found: list[_Find] = []
        for mosaic in plan:
            view = Shown(compose(picture, mosaic, self._input_size))
            results.append(self._predictor.predict(view, threshold=UNSURE * self._threshold))
            for detection in results[-1].detections or ():
                if detection.label not in self._labels or not (placed := place(detection, mosaic)):
                    continue
                if not placed.is_cut:
                    found.append(_Find(placed.detection, placed.window, view.pixels_under(detection.box)))
                elif detection.score >= self._threshold:
                    leads.append(clip_box(grown(placed.detection.box, 0.25)))
        sightings = [
            self._sighting(find, picture.width / picture.height)
            for find in _merge(found, tracks)
            if self._areas[0] <= area(find.detection.box) <= self._areas[1]
        ]
        return Look(sightings, leads[:MOST_LEADS], results)

    def _sighting(self, find: _Find, aspect: float) -> Sighting:
        found, threshold = find.detection, self._threshold
        is_sure = found.score >= threshold
        margin = (found.score - threshold) / max(1 - threshold, 0.01)
        credit = margin - CROP_BAR
        if is_sure and find.window == WHOLE:
            credit = max(credit, WHOLE_FRAME_CREDIT)
        return Sighting(found, find.pixels, aspect, is_sure, credit, is_middling=margin < MIDDLING)


def _merge(found: list[_Find], tracks: Sequence[Track]) -> list[_Find]:
    """One box for each object that several views show. Within a view the model has seen to that."""
    if all(find.window == WHOLE for find in found):
        return found
    kept: list[_Find] = []
    for find in sorted(found, key=lambda find: -find.detection.score):
        label, box = find.detection.label, find.detection.box
        rivals = [k.detection.box for k in kept if k.window != find.window and k.detection.label == label]
        if any(iou(box, rival) > SAME_OBJECT for rival in rivals):
            continue
        if find.window != WHOLE:
            wholes = [*rivals, *(t.box for t in tracks if t.label == label and not t.misses)]
            if any(_is_part(box, whole, find.window) for whole in wholes):
                continue
        kept.append(find)
    return kept


def _is_part(box: Box, whole: Box, window: Box) -> bool:
    """A crop that shows only some of an object can pass off that part as another."""
    return share_inside(box, whole) > PART and share_inside(whole, window) < PART
