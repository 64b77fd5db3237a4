"""A GPU candidate with its pre- and post-processing on the GPU too. To the daemon that is one more twin."""

import json
import math
from dataclasses import asdict, replace

from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.inference.candidate import Candidate, Need
from edgesight.models.model import Model
from edgesight.tensors import Array, TensorSpec
from edgesight.vision.fitting import fit

MOST_PIXELS = 1280 * 720  # a larger frame is cheaper to shrink as the camera gave it than to convert and send


def staged(candidate: Candidate, need: Need) -> Candidate:
    model, (launch,) = candidate.model, candidate.launches
    if need.settings.serve or len(model.input.shape) != 4:  # other devices send the model's own tensors
        return candidate
    options = launch.options | {"pixels": json.dumps(asdict(model.pixels))}
    width, height = model.pixels.size
    chain = replace(
        model,
        input=TensorSpec("frame", (1, height, width, 3), "uint8"),
        pixels=replace(model.pixels, channels=3, channels_first=False, mean=(0.0,), std=(1.0,)),
        takes_frames=not need.spare_tpu,  # a second model's crops differ in size, and each size is compiled
    )
    if condensed := _condensed(chain):
        keywords = {"shape": model.outputs[0].shape, "decoder": model.decoder, "transposed": model.transposed}
        options, chain = options | {"condense": json.dumps(keywords)}, condensed
    return replace(candidate, model=chain, launches=(replace(launch, module="gpu_stages", options=options),))


def whole_frame(model: Model, picture: Picture) -> tuple[Array, Box] | None:
    """The picture at its own size, for the GPU to resize, and the window that the model will see."""
    if not model.takes_frames or picture.width * picture.height > MOST_PIXELS:
        return None
    fitted = fit(model.pixels.resize, (picture.width, picture.height), model.pixels.size)
    return picture.rgb(None, fitted.shown)[None], fitted.window


def _condensed(model: Model) -> Model | None:
    """The model as it looks with a stage after it. None if its answer is small already."""
    scores, *others = model.outputs
    if others or not (scores.scale or scores.dtype == "float32"):
        return None
    if model.decoder in ("yolov5", "yolov8"):
        places = scores.shape[1 if (model.decoder == "yolov5") != model.transposed else 2]
        return replace(model, decoder="yolo_best", outputs=(TensorSpec("best", (1, places, 6), "float32"),))
    plane = scores.shape[2:] if model.transposed else scores.shape[1:3]
    if model.decoder == "segmentation" and math.prod(plane) < math.prod(scores.shape):
        return replace(model, outputs=(TensorSpec("classes", (1, *plane), "int32"),))
    return None
