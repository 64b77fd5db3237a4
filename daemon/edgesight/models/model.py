"""Everything known about a model file without running it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgesight.config.schema import Decoder, Resize, Task
from edgesight.geometry import Size
from edgesight.tensors import TensorSpec

EDGETPU_OP = "edgetpu-custom-op"
SSD_OP = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class PixelFormat:
    """How a picture becomes the input tensor: real value = (pixel - mean) / std, for each channel."""

    size: Size
    channels: int
    channels_first: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: Resize


@dataclass(frozen=True, kw_only=True)
class Model:
    path: Path
    digest: str  # SHA-256 of the file
    input: TensorSpec
    outputs: tuple[TensorSpec, ...]
    custom_ops: frozenset[str]
    op_count: int
    pixels: PixelFormat
    task: Task
    decoder: Decoder | Literal["yolo_best"]  # the last is no file's, but that of a chain on the GPU
    output_order: tuple[int, ...]  # the outputs that the decoder reads, in the order that it takes them
    transposed: bool  # the output's axes are swapped from what is usual for its decoder
    labels: dict[int, str]
    takes_frames: bool = False  # of any size, as it resizes them itself

    @property
    def needs_edgetpu(self) -> bool:
        return EDGETPU_OP in self.custom_ops

    def label(self, class_id: int) -> str:
        return self.labels.get(class_id) or str(class_id)


@dataclass(frozen=True)
class ModelVariants:
    """A model as the CPU runs it and as compiled for an Edge TPU. At least one is there."""

    cpu: Model | None
    edgetpu: Model | None

    @property
    def primary(self) -> Model:
        model = self.cpu or self.edgetpu
        assert model is not None
        return model
