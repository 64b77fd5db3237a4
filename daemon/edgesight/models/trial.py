"""The trial on plain pictures, which shows a model that is misread before it reports anything.

Scores must be in range, boxes in the frame, and nothing sure in a blank picture.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from edgesight.cameras.frame import RgbPicture
from edgesight.models.model import Model, Proposals
from edgesight.models.preprocess import describe_scaling, preprocess
from edgesight.models.structure import UnreadableModel
from edgesight.values.geometry import LETTERBOX_GREY
from edgesight.values.tensors import Array

BLANKS = {"black": 0, "grey": LETTERBOX_GREY, "white": 255}
DRAWN_SIDE = 320
SURE_SCORE = 0.5
ROUNDING = 0.02
MAX_OVERHANG = 0.25  # of a box's centre, past the input's edge
MAX_SIDE = 4.0  # of a box, in inputs
FEW_ROWS, FEW_SHARE = 5, 0.005  # one false object in a grid takes several rows
MIN_GRID_ROWS = 400
MIN_REACH = 0.25  # of a grid's boxes, from the top left corner
_NOTHING = Proposals(np.empty((0, 4)), np.empty(0), np.empty(0), np.empty(0, int))

Run = Callable[[list[Array]], Sequence[Array]]  # a model's outputs for its inputs


def has_trial(model: Model) -> bool:
    """Whether the model gets the trial. Some families' outputs can't show that they are misread."""
    return model.needs_trial and bool(model.family.propose or model.family.find_fault)


def try_plain_pictures(model: Model, run: Run) -> str | None:
    """A warning, if there is one. Raises UnreadableModel if the model fails."""
    width, height = model.pixels.size
    blanks = [np.full((height, width, 3), level, np.uint8) for level in BLANKS.values()]
    found = [_proposals(model, run, rgb) for rgb in (*blanks, cv2.resize(draw_shapes(0), (width, height)))]
    sure = [each.boxes[each.scores >= SURE_SCORE] for each in found]
    count, worst = max(zip(map(len, sure), BLANKS, strict=False))
    if not count:
        return None
    fault = f"it is sure of {count} {'box' if count == 1 else 'boxes'} in a plain {worst} picture"
    # A few false objects show a weak model, not a misread one, if the file itself shows how it is read.
    # The Edge TPU's compiler hides the ops that would, and a stand-in with fixed answers has none.
    is_fixed = all(np.array_equal(each, sure[0]) for each in sure)
    is_known = model.layout.sure and (model.layout.confirmed or model.needs_edgetpu or is_fixed)
    if count > max(FEW_ROWS, FEW_SHARE * len(found[0].rows)) or not is_known:
        raise UnreadableModel(_refusal(model, fault))
    return f"{fault}, so expect false detections in an empty scene"


def _proposals(model: Model, run: Run, rgb: Array) -> Proposals:
    """Every row's box, if the model is a detector. Raises UnreadableModel if its outputs are unsound."""
    outputs, family = run(preprocess(model, RgbPicture(rgb)).tensors), model.family
    with np.errstate(all="ignore"):
        found = family.propose(model, outputs, -np.inf) if family.propose else _NOTHING
        step = model.outputs[0].scale if len(model.outputs) == 1 else 0.0  # which scores may share with boxes
        scored = found.only(found.scores > 0)  # the other rows may be padding
        fault = _score_fault(found.scores, step) or _class_fault(model, scored, step) or _box_fault(scored)
        fault = fault or (family.find_fault(model, outputs, rgb) if family.find_fault else None)
    if rgb.min() < rgb.max() and all(np.isnan(output).all() for output in outputs):
        fault = "its output is not a number"
    if fault:
        raise UnreadableModel(_refusal(model, fault))
    return found


def _score_fault(scores: Array, step: float) -> str | None:
    if (np.abs(scores - 0.5) <= 0.5 + ROUNDING + step).all():
        return None
    return f"its scores run from {scores.min():.3g} to {scores.max():.3g}, not 0 to 1"


def _class_fault(model: Model, found: Proposals, step: float) -> str | None:
    ids, count = found.class_ids, model.layout.class_count or np.inf
    is_sound = (np.abs(ids - ids.round()) <= ROUNDING + step) & (ids > -0.5) & (ids < count)
    return (
        None
        if is_sound.all()
        else f"it gives {ids[~is_sound][0]:.3g} for a class, and there is no such class"
    )


def _box_fault(found: Proposals) -> str | None:
    """Most must be sound, of all the rows and of the sure ones. Training leaves a few free."""
    centres, sides = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, found.boxes[:, 2:] - found.boxes[:, :2]
    is_inside = ((np.abs(centres - 0.5) <= 0.5 + MAX_OVERHANG) & (np.abs(sides) <= MAX_SIDE)).all(axis=1)
    is_sound = is_inside & (sides >= 0).all(axis=1)
    if any(2 * marks.sum() < len(marks) for marks in (is_sound, is_sound[found.scores >= SURE_SCORE])):
        return "its boxes are inside out, or lie outside the picture"
    if len(centres) >= MIN_GRID_ROWS and centres.max() < MIN_REACH:
        return "its boxes all lie in one corner of the picture"
    return None


def _refusal(model: Model, fault: str) -> str:
    reading = f'read by decoder = "{model.decoder}" with pixels scaled as {describe_scaling(model.pixels)}'
    suspect = "It is of another family"
    if model.family.digest:
        suspect = "`decode` must give corners as fractions, and scores from 0 to 1. The model is misread"
    return (
        f"it fails the trial on plain pictures: {reading}, {fault}. {suspect}, or is scaled "
        "otherwise: `edgesight inspect MODEL --try PICTURE` shows its answers under each usual scaling. "
        "If those are right as it is, set trial = false"
    )


def draw_shapes(seed: int) -> Array:
    """An RGB picture of soft shapes, to which a network responds far more than to noise."""
    random = np.random.default_rng(seed)
    canvas = cv2.resize(random.integers(40, 216, (4, 4, 3), np.uint8), (DRAWN_SIDE, DRAWN_SIDE))
    for _ in range(6):
        x, y, width, height, angle = random.integers(20, DRAWN_SIDE - 20, 5).tolist()
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(canvas, (x, y), (width // 4, height // 4), angle, 0, 360, colour, cv2.FILLED)
    return cv2.blur(canvas, (3, 3))
