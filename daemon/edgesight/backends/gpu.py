"""A GPU with a Vulkan driver, through LiteRT. Preprocessing and some decoding run there too."""

import json
from dataclasses import asdict, replace

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer
from edgesight.boards import system
from edgesight.boards.builds import why_no_gpu_accelerator
from edgesight.models.model import RAW, Model, PixelFormat
from edgesight.plumbing.files import file_fingerprint
from edgesight.values.tensors import TensorSpec
from edgesight.worker.runtimes import COMPILED, GPU_STAGES, WorkerSpec

NO_GPU = "this machine has no GPU"
NO_VULKAN_DRIVER = "no Vulkan driver is installed"


def _probe(model: Model, request: ModelRequest) -> Offer | Absent:
    nodes, named_drivers = system.gpu_nodes(), system.named_vulkan_drivers()
    if not (nodes or named_drivers):
        return Absent(NO_GPU)
    if reason := why_no_gpu_accelerator():
        return Absent(reason)
    if not (drivers := named_drivers or system.installed_vulkan_drivers()):
        return Absent(NO_VULKAN_DRIVER)
    module = COMPILED
    options: dict[str, str] = {"precision": request.config.gpu.precision}
    if model.promptable:
        options["signatures"] = "all"
    elif len(model.input.shape) == 4 and not request.settings.serve:  # a served model is sent raw tensors
        module, (model, stages) = GPU_STAGES, _staged(model, request)
        options |= stages
    spec = WorkerSpec(module, str(model.path), request.threads, options=options)
    return Offer([spec], " ".join([*map(str, nodes), *map(file_fingerprint, drivers)]), model)


def _staged(model: Model, request: ModelRequest) -> tuple[Model, dict[str, str]]:
    """The model as it looks with stages before and after it, and the options that make those."""
    options = {"pixels": json.dumps(asdict(model.pixels))}
    width, height = model.pixels.size
    chain = replace(
        model,
        input=TensorSpec("frame", (1, height, width, 3), "uint8"),
        pixels=PixelFormat(model.pixels.size, 3, False, *RAW, model.pixels.resize),
        takes_frames=not request.refine_only,  # crops differ in size, and each size would be compiled
    )
    scores, *others = model.outputs
    is_condensable = not others and (scores.scale or scores.dtype == "float32")
    if is_condensable and (condensed := model.family.condense(chain)):
        keywords = {"shape": scores.shape, "decoder": model.decoder, "transposed": model.transposed}
        return condensed, options | {"condense": json.dumps(keywords)}
    return chain, options


BACKENDS = (Backend(name="gpu", formats=("tflite",), probe=_probe, runs_promptable=True),)
