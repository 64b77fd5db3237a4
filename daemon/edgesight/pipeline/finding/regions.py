"""Crops for a detector: packing them into few inputs, and putting its detections back on the frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture, cut
from edgesight.inference.predictor import Predictor
from edgesight.inference.sizes import size_for_picture
from edgesight.models.model import PixelFormat
from edgesight.pipeline.filters import Filters
from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Appearance, Observation, Track
from edgesight.values import geometry
from edgesight.values.geometry import WHOLE, Box, Size, box_from, box_within, clip_box, share_inside, sides
from edgesight.values.results import Detection, Dropped, Result
from edgesight.values.tensors import Array

APPEARANCE_BANDS = 4
APPEARANCE_WINDOW = (0.3, 0.1, 0.7, 0.9)  # of a box; the rest is often background


@dataclass(frozen=True, kw_only=True)
class RegionParameters:
    """How crops are sized and packed, and which detections in them are trusted. Shares are from 0 to 1."""

    object_pixels: float = 108  # an object's longer side on the input, at which small detectors are reliable
    resized_object_pixels: float = 88  # for a model with several input sizes, where each pixel costs time
    max_object_share: float = 0.36  # of the input's side
    min_object_pixels: float = 32  # on the frame; magnifying a smaller one further shows nothing more
    margin_share: float = 0.1  # around an object, of its longer side
    min_margin_pixels: float = 10  # on the input; a model with a small one needs a larger share
    max_spare_zoom: float = 1.5  # spare room magnifies a crop by up to this, and the rest shows context
    max_squeeze: float = 1.2  # crops shrink by up to this factor to save another input
    max_tiles: int = 8  # many SSD models report ten boxes at most
    full_detail_zoom: float = 0.75  # a frame that shrinks more is also scanned in parts

    low_threshold_share: float = 0.6  # of the threshold; such a score can still continue a track
    min_share_in_tile: float = 0.75  # of a box; one that straddles two tiles is an artefact
    sure_score: float = 0.9  # a straddling box with this score is real, so the whole frame is run next
    seam_share: float = 0.012  # of the input's side; a box this near its tile's edge is cut by it
    duplicate_iou: float = 0.45  # between boxes of one object in two crops
    part_share: float = 0.8  # a box this far inside an object that its crop cuts off is a part of it
    max_cut_boxes: int = 4  # that get a crop of their own on the next frame
    cut_box_margin: float = 0.25  # of such a box's sides


class Tile(NamedTuple):
    """One crop of the frame, and its place in the model's input."""

    window: Box  # on the frame
    slot: Box  # on the input


class Mosaic(NamedTuple):
    """One input of the model, made of tiles whose slots cover it."""

    tiles: tuple[Tile, ...]
    size: Size | None = None  # of the input; None: one tile, as large as the model's own input shows it


WHOLE_FRAME = Mosaic((Tile(WHOLE, WHOLE),))
QUARTERS = tuple(
    Mosaic((Tile((x0, y0, x1, y1), WHOLE),))
    for y0, y1 in ((0.4, 1.0), (0.0, 0.6))
    for x0, x1 in ((0.0, 0.6), (0.4, 1.0))
)


class Target(NamedTuple):
    """A place that the model should see."""

    box: Box
    is_due: bool = True  # one that isn't due only fills spare room
    reach: tuple[float, float] = (0.0, 0.0)  # how far from the box the object may be
    zoom: float = 1.0  # times the usual magnification; above 1, even a large object is cropped
    has_full_box: bool = False  # the latest check found the whole object, so a crop won't cut it off


class _Crop(NamedTuple):
    window: Box
    zoom: float  # input pixels for each frame pixel
    width: float  # on the input, in pixels
    height: float
    is_due: bool


class RegionPlanner:
    """Turns targets into mosaics, for one frame size and one model."""

    def __init__(
        self,
        frame: Size,
        pixels: PixelFormat,
        input_sizes: Callable[[], Sequence[Size]],
        parameters: RegionParameters,
    ) -> None:
        """`input_sizes` gives those that the model takes at the moment, smallest first."""
        self._frame, self._input, self._parameters = frame, pixels.size, parameters
        self._input_sizes = input_sizes
        wanted = parameters.resized_object_pixels if len(input_sizes()) > 1 else parameters.object_pixels
        self._object_pixels = min(wanted, parameters.max_object_share * min(pixels.size))
        zooms = pixels.size[0] / frame[0], pixels.size[1] / frame[1]
        zoom_x, zoom_y = zooms if pixels.resize == "stretch" else (min(zooms), min(zooms))
        # The whole frame shows a box of this width or this height as well as a crop would.
        self.large_sides = (
            self._object_pixels / (frame[0] * zoom_x),
            self._object_pixels / (frame[1] * zoom_y),
        )
        self.loses_detail = min(zooms) < parameters.full_detail_zoom

    def plan(self, targets: Sequence[Target], budget: int) -> list[Mosaic]:
        """Pack the targets, most urgent first, into at most `budget` inputs, and leave out the rest."""
        due, self._sizes = [target for target in targets if target.is_due], self._input_sizes()
        # With one input to spend, large and small objects take turns by urgency.
        is_whole = any(self._wants_whole(target) for target in (due if budget > 1 else due[:1]))
        small = [target for target in targets if not self._wants_whole(target)]
        crops = [self._crop_around(target) for target in small[: 2 * self._parameters.max_tiles * budget]]
        inputs: list[list[_Crop]] = []
        for crop in self._merge(crops):
            if with_room := next((each for each in inputs if self._pack([*each, crop], self._input)), None):
                with_room.append(crop)
            elif crop.is_due and len(inputs) + is_whole < budget:
                inputs.append([crop])
        mosaics = [self._lay_out(each) for each in inputs]
        return [WHOLE_FRAME, *mosaics] if is_whole else mosaics

    def is_large(self, box: Box) -> bool:
        """Whether the whole frame shows this box as well as a crop would."""
        return box[2] - box[0] >= self.large_sides[0] or box[3] - box[1] >= self.large_sides[1]

    def _wants_whole(self, target: Target) -> bool:
        is_crop_cheaper = target.has_full_box and len(self._sizes) > 1
        return target.zoom <= 1 and self.is_large(target.box) and not is_crop_cheaper

    def _pixels_of(self, box: Box) -> tuple[float, float]:
        width, height = sides(box)
        return width * self._frame[0], height * self._frame[1]

    def _crop_around(self, target: Target) -> _Crop:
        side = max(*self._pixels_of(target.box), self._parameters.min_object_pixels)
        share = max(self._parameters.margin_share, self._parameters.min_margin_pixels / self._object_pixels)
        margin_x, margin_y = (share * side / length for length in self._frame)
        window = clip_box(geometry.padded(target.box, margin_x + target.reach[0], margin_y + target.reach[1]))
        crop = self._crop(window, target.zoom * self._object_pixels / side, target.is_due)
        excess = self._share_of_input(crop) * 1.001
        return crop if excess <= 1 else self._crop(window, crop.zoom / excess, target.is_due)

    def _crop(self, window: Box, zoom: float, is_due: bool) -> _Crop:
        width, height = self._pixels_of(window)
        return _Crop(window, zoom, width * zoom, height * zoom, is_due)

    def _share_of_input(self, crop: _Crop) -> float:
        return max(crop.width / self._input[0], crop.height / self._input[1])

    def _merge(self, crops: list[_Crop]) -> list[_Crop]:
        """Join overlapping crops where their union takes no more room than the two."""
        merged: list[_Crop] = []
        for crop in crops:
            for number, other in enumerate(merged):
                if not geometry.shared_area(crop.window, other.window):
                    continue
                window = geometry.union(crop.window, other.window)
                both = self._crop(window, max(crop.zoom, other.zoom), crop.is_due or other.is_due)
                room = crop.width * crop.height + other.width * other.height
                if self._share_of_input(both) <= 1 and both.width * both.height <= room:
                    merged[number] = both
                    break
            else:
                merged.append(crop)
        return merged

    def _pack(self, crops: list[_Crop], size: Size) -> list[list[_Crop]]:
        """Shelf packing: rows of crops, each with its tallest first. Empty if they don't fit that input."""
        width, height = (self._parameters.max_squeeze * side for side in size)
        if len(crops) > self._parameters.max_tiles or any(crop.width > width for crop in crops):
            return []
        rows: list[list[_Crop]] = []
        for crop in sorted(crops, key=lambda crop: -crop.height):
            if row := next((row for row in rows if sum(c.width for c in row) + crop.width <= width), None):
                row.append(crop)
            else:
                rows.append([crop])
        return rows if sum(row[0].height for row in rows) <= height else []

    def _lay_out(self, crops: list[_Crop]) -> Mosaic:
        """Place the crops on the smallest input that holds the due ones, and stretch them to fill it."""
        due = [crop for crop in crops if crop.is_due]
        size = next((size for size in self._sizes if self._pack(due, size)), self._input)
        if not (rows := self._pack(crops, size)):
            for crop in crops:
                if not crop.is_due and self._pack([*due, crop], size):
                    due.append(crop)
            rows = self._pack(due, size)
        total_height = sum(row[0].height for row in rows)
        tiles, top = [], 0.0
        for row in rows:
            bottom, left = top + row[0].height / total_height, 0.0
            total_width = sum(crop.width for crop in row)
            for crop in row:
                slot = left, top, left + crop.width / total_width, bottom
                tiles.append(Tile(self._window_for(crop, slot, size), slot))
                left = slot[2]
            top = bottom
        return Mosaic(tuple(tiles), size)

    def _window_for(self, crop: _Crop, slot: Box, size: Size) -> Box:
        width, height = (share * side for share, side in zip(sides(slot), size, strict=True))
        spare = min(width / crop.width, height / crop.height, self._parameters.max_spare_zoom)
        (x, y), (crop_width, crop_height) = geometry.centre(crop.window), sides(crop.window)
        x0, x1 = geometry.span_around(x, crop_width * width / crop.width / spare)
        y0, y1 = geometry.span_around(y, crop_height * height / crop.height / spare)
        return x0, y0, x1, y1


class CroppedPicture(Picture):
    """A window on a picture. It keeps its shape, for the model to stretch or pad as it was trained to."""

    def __init__(self, picture: Picture, window: Box) -> None:
        self._picture, self._window = picture, window
        self.width, self.height = picture.size_of(window)

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._picture.rgb(size, box_from(self._window, window))


def compose(picture: Picture, mosaic: Mosaic) -> Picture:
    """The picture to give the model."""
    if mosaic is WHOLE_FRAME:
        return picture
    if len(mosaic.tiles) == 1 or mosaic.size is None:
        return CroppedPicture(picture, mosaic.tiles[0].window)
    width, height = mosaic.size
    canvas = np.zeros((height, width, 3), np.uint8)
    for window, (x0, y0, x1, y1) in mosaic.tiles:
        slot = canvas[round(y0 * height) : round(y1 * height), round(x0 * width) : round(x1 * width)]
        slot[:] = picture.rgb((slot.shape[1], slot.shape[0]), window)
    return RgbPicture(canvas)


class Placed(NamedTuple):
    """A detection in fractions of the frame, and the window in which it was found."""

    detection: Detection
    window: Box
    is_cut: bool  # by its tile, so the object may go on beyond the box


def place(found: Detection, mosaic: Mosaic, p: RegionParameters) -> Placed | None:
    """Map a detection from the mosaic back to the frame. Returns None if it lies in no single tile."""
    if mosaic is WHOLE_FRAME:
        return Placed(found, WHOLE, is_cut=False)
    for window, slot in mosaic.tiles:
        if share_inside(found.box, slot) >= p.min_share_in_tile:
            (left, top, right, bottom), (x0, y0, x1, y1) = slot, found.box
            gaps = x0 - left, y0 - top, right - x1, bottom - y1
            is_cut = any(gap < p.seam_share and 0 < edge < 1 for gap, edge in zip(gaps, window, strict=True))
            box = box_from(window, clip_box(box_within(slot, found.box)))
            moved = Detection(found.label, found.class_id, found.score, box)
            return Placed(moved.with_shapes_of(found, slot, window), window, is_cut)
    return None


@dataclass
class Detections:
    """All that a frame's inferences gave."""

    observations: list[Observation] = field(default_factory=list)
    cut_boxes: list[Box] = field(default_factory=list)  # objects that a crop showed only part of
    dropped: list[Dropped] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # as the model gave them


@dataclass
class RegionDetector:
    """Runs the model on each mosaic, applies the camera's filters, and keeps one box for each object."""

    filters: Filters
    predictor: Predictor
    pixels: PixelFormat
    parameters: RegionParameters
    tracker_parameters: TrackerParameters

    def detect(self, picture: Picture, mosaics: Sequence[Mosaic], tracks: Sequence[Track]) -> Detections:
        """Run one inference for each mosaic. Raises Unavailable while the model can't run."""
        p, filters, found = self.parameters, self.filters, Detections()
        labels, thresholds = filters.labels, filters.min_score
        lowest = p.low_threshold_share * thresholds.lowest
        candidates: list[tuple[Placed, Array]] = []
        for mosaic in mosaics:
            view = compose(picture, mosaic)
            size = mosaic.size or size_for_picture(self.pixels, self.predictor.input_sizes(), view)
            result, given = self.predictor.predict_with_input(view, lowest, size)
            found.results.append(result)
            for detection in filters.grouped(result.detections or ()):
                if detection.score < p.low_threshold_share * (threshold := thresholds[detection.label]):
                    continue
                is_wanted, is_confident = detection.label in labels, detection.score >= threshold
                placed, is_sure = place(detection, mosaic, p), detection.score >= p.sure_score
                if placed and is_confident and not is_wanted:
                    found.dropped.append(Dropped.of("labels", placed.detection))
                if placed and not placed.is_cut:
                    candidates.append((placed, given.pixels_under(detection.box)))
                elif placed and is_wanted and is_confident and len(found.cut_boxes) < p.max_cut_boxes:
                    found.cut_boxes.append(clip_box(geometry.grown(placed.detection.box, p.cut_box_margin)))
                elif not placed and is_wanted and is_sure and WHOLE not in found.cut_boxes:
                    found.cut_boxes.append(WHOLE)

        for (detection, window, _), pixels in _deduplicate(candidates, tracks, p):
            is_wanted, threshold = detection.label in labels, thresholds[detection.label]
            if key := filters.wrong_size(detection.label, geometry.area(detection.box)):
                if is_wanted and detection.score >= threshold:
                    found.dropped.append(Dropped.of(key, detection))
                continue
            observation = Observation(
                detection,
                threshold,
                self.tracker_parameters,
                appearance=partial(_appearance, pixels),
                in_crop=window != WHOLE,
                wanted=is_wanted,
                can_move=filters.can_move(detection.label),
                ignored=filters.ignores(detection.box),
            )
            found.observations.append(observation)
        return found


def _deduplicate(
    candidates: list[tuple[Placed, Array]], tracks: Sequence[Track], p: RegionParameters
) -> list[tuple[Placed, Array]]:
    """Suppress duplicates between different crops. Within a crop, the model's own NMS has done that."""
    if all(placed.window == WHOLE for placed, _ in candidates):
        return candidates
    kept: list[tuple[Placed, Array]] = []
    for candidate in sorted(candidates, key=lambda each: -each[0].detection.score):
        (found, window, _), _ = candidate
        rivals = [k.detection.box for k, _ in kept if k.window != window and k.detection.label == found.label]
        if any(geometry.iou(found.box, rival) > p.duplicate_iou for rival in rivals):
            continue
        # Drop a box inside a known object that this crop cuts off, since it is a part of that object.
        known = (track.box for track in tracks if track.label == found.label and not track.is_missed)
        if window == WHOLE or not any(
            share_inside(found.box, whole) > p.part_share > share_inside(whole, window)
            for whole in (*rivals, *known)
        ):
            kept.append(candidate)
    return kept


def _appearance(pixels: Array) -> Appearance:
    """The mean colour of each band down the middle of a box, which tells neighbours apart."""
    middle = cv2.resize(cut(pixels, APPEARANCE_WINDOW), (6, 6 * APPEARANCE_BANDS))
    return tuple(cv2.resize(middle, (1, APPEARANCE_BANDS), interpolation=cv2.INTER_AREA).tobytes())
