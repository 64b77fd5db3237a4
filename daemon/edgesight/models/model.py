"""A model as it is known without running it, and what a family of models has to provide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from edgesight.config.schema import ChannelOrder, Resize, Task
from edgesight.models.calibration import Calibration
from edgesight.models.file import ModelFile
from edgesight.models.metadata import Metadata
from edgesight.models.structure import Structure
from edgesight.values.geometry import WHOLE, Box, Size, box_from, clip_box
from edgesight.values.results import Detection, Finding
from edgesight.values.tensors import Array, TensorSpec

if TYPE_CHECKING:
    from edgesight.cameras.frame import Picture

MAX_DETECTIONS = 300


class Normalisation(NamedTuple):
    """The model takes (pixel - mean) / std. There is one value, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


RAW = Normalisation((0.0,), (1.0,))
ZERO_TO_ONE = Normalisation((0.0,), (255.0,))
MINUS_ONE_TO_ONE = Normalisation((127.5,), (127.5,))
IMAGENET = Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))

ScalingSource = Literal["config", "metadata", "family", "quantisation", "guess"]


@dataclass(frozen=True)
class PixelFormat:
    """How a picture becomes the input tensor: real value = (pixel - mean) / std, for each channel."""

    size: Size
    channels: int
    channels_first: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: Resize
    channel_order: ChannelOrder = "rgb"  # which `mean` and `std` are in too


class Description(NamedTuple):
    """A model file as its format's reader finds it."""

    content: bytes  # what a worker loads
    structure: Structure
    metadata: Metadata = Metadata()
    origins: Sequence[Array] = ()  # for each output, the `Origin` of each of its values, where they are known
    last_ops: Sequence[str] = ()  # for each output
    guess_normalisation: Callable[[], Normalisation] = lambda: MINUS_ONE_TO_ONE


@dataclass(frozen=True)
class ModelInfo:
    """What a family is recognised by."""

    structure: Structure
    metadata: Metadata
    input_size: Size
    origins: Sequence[Array]  # for each output, the `Origin` of each of its values
    last_ops: Sequence[str]  # for each output
    label_count: int | None  # in the user's label file, else in the model

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the only output, less the batch axis. Empty if there are several."""
        outputs = self.structure.outputs
        return outputs[0].shape[1:] if len(outputs) == 1 and outputs[0].shape[:1] == (1,) else ()


@dataclass(frozen=True)
class OutputLayout:
    """How a family would read a file's outputs. Unless it is `sure`, the user has to ask for that family."""

    class_count: int | None
    sure: bool = True
    confirmed: bool = False  # by the last ops or the metadata, and not only by shapes
    only_if_asked: bool = False  # by `decoder`: the outputs fit, but are likelier those of a close relative
    guesses_scaling: bool = False  # other makers' models have such outputs too, with pixels scaled otherwise
    coco_classes: int | None = None  # with no `class_count`, how many it would have if it was trained on COCO
    has_background: bool = False  # at class 0, which label files often leave out
    labels: dict[int, str] = field(default_factory=dict, compare=False)  # where nothing else gives any
    output_order: tuple[int, ...] = (0,)  # the outputs that it reads, in the order that it takes them
    transposed: bool = False  # the output's axes are swapped from what is usual
    warning: str | None = None
    fault: str | None = None  # why the file is refused if it is of this family

    def takes_labels(self, count: int) -> bool:
        """Whether that many name its classes, with or without any background."""
        return self.class_count in (None, count, count + self.has_background)


class Proposals(NamedTuple):
    """A detector's boxes before suppression, as corners in fractions of the input."""

    boxes: Array
    scores: Array
    class_ids: Array
    rows: Array  # of the output that each came from

    def only(self, chosen: Array) -> Proposals:
        """The proposals that a mask or a list of positions picks."""
        return Proposals(*(part[chosen] for part in self))


@dataclass(frozen=True, kw_only=True)
class Family:
    """Models with the same kind of outputs: how they are recognised, scaled and decoded."""

    name: str  # the value of `decoder`
    digest: str = ""  # SHA-256 of a user's own file, so that an edit voids what is cached of its answers
    task: Task
    also_does: Task | None = None  # a value of `task` that picks it too, for what rides on its detections
    decode: Callable[[Model, Sequence[Array], Box, float], Sequence[Finding]]  # outputs, window, threshold
    recognise: Callable[[ModelInfo], OutputLayout | None] = lambda _: None
    propose: Callable[[Model, Sequence[Array], float], Proposals] | None = None  # a detector's
    # Why the outputs for a plain RGB picture can't be this family's, beyond what proposals show.
    find_fault: Callable[[Model, Sequence[Array], Array], str | None] | None = None
    normalisation: Normalisation | None = None  # where the file doesn't tell
    has_one_normalisation: bool = False  # so an input that is quantised for a wider range says nothing
    takes_crops: bool = True  # False: it knows objects only at the size that they have in a whole frame
    takes_sizes: bool = True  # False: it is only ever run at its own input size
    is_slow: bool = False  # a CPU takes seconds for a picture, so it is run sparingly
    channel_order: ChannelOrder = "rgb"
    resize: Resize = "stretch"
    encode: Callable[[Model, Picture], list[Array]] | None = None  # in place of the usual preprocessing
    condense: Callable[[Model], Model | None] = lambda _: None  # as it looks once a GPU shrinks its output


@dataclass(frozen=True, kw_only=True)
class Model:
    """One model file, and how to give it pictures and read its outputs."""

    path: Path
    digest: str  # SHA-256 of what a worker loads
    format: str = "tflite"  # backends say which they take; "edgetpu" is a .tflite compiled for a Coral
    file: ModelFile | None = field(default=None, compare=False)  # None: too large, so loaded by path
    input: TensorSpec
    pixels: PixelFormat
    family: Family
    labels: dict[int, str]
    outputs: tuple[TensorSpec, ...] = ()
    layout: OutputLayout = field(default_factory=lambda: OutputLayout(None))
    scaling_source: ScalingSource = "family"
    calibration: Calibration | None = field(default=None, compare=False)
    needs_calibration: bool = False  # its metadata says so, even if a compiler has dropped that file
    warnings: tuple[str, ...] = ()  # what had to be assumed in reading it
    needs_trial: bool = False  # on plain pictures; a catalogue file with no keys is known to pass
    custom_ops: frozenset[str] = frozenset()
    op_count: int = 0
    is_dynamic: bool = False  # the file itself takes smaller inputs too
    constants: dict[str, list[float]] = field(default_factory=dict)  # for its inputs beside the picture
    takes_frames: bool = False  # of any size, as it resizes them itself
    is_resized: bool = False  # it is the model at a smaller input than its own
    promptable: bool = False  # it takes points or a box too, and needs seconds for each picture

    @property
    def task(self) -> Task:
        return self.family.task

    @property
    def decoder(self) -> str:
        return self.family.name

    @property
    def output_order(self) -> tuple[int, ...]:
        return self.layout.output_order

    @property
    def transposed(self) -> bool:
        return self.layout.transposed

    @property
    def needs_edgetpu(self) -> bool:
        return self.format == "edgetpu"

    def label(self, class_id: int) -> str:
        """The name of a class, or its number if it has none."""
        return self.labels.get(class_id) or str(class_id)

    def decode(
        self, outputs: Sequence[Array], window: Box = WHOLE, *, threshold: float, top_k: int = 5
    ) -> tuple[Finding, ...]:
        """Findings in fractions of the picture, best first. The input covered `window` of it."""
        with np.errstate(invalid="ignore", over="ignore"):  # each family drops what isn't finite
            if self.calibration and self.task == "detection":  # any raw score may come to pass
                findings = _calibrated(self.family.decode(self, outputs, window, 0.0), self.calibration)
                return tuple(each for each in findings if each.score >= threshold and each.score > 0)
            found = self.family.decode(self, outputs, window, threshold)
        return tuple(found[:top_k] if self.task == "classification" else found)

    def to_detections(self, proposals: Proposals, window: Box) -> dict[int, Detection]:
        """Place proposals on the picture: by row, best first. Empty or NaN boxes are dropped."""
        found = []
        for corners, score, number, row in zip(*(part.tolist() for part in proposals), strict=True):
            box = clip_box(box_from(window, corners))
            if box[0] < box[2] and box[1] < box[3] and score > 0 and -0.5 < number < 2**31:
                class_id = round(number)
                found.append((row, Detection(self.label(class_id), class_id, min(score, 1.0), box)))
        return dict(sorted(found, key=lambda each: -each[1].score)[:MAX_DETECTIONS])


def _calibrated(findings: Sequence[Finding], calibration: Calibration) -> list[Detection]:
    found = [each for each in findings if isinstance(each, Detection)]
    raw, class_ids = (
        np.array([each.score for each in found]),
        np.array([each.class_id for each in found], int),
    )
    scores = calibration.apply(raw, class_ids).tolist()
    calibrated = [replace(each, score=score) for each, score in zip(found, scores, strict=True)]
    return sorted(calibrated, key=lambda each: -each.score)


@dataclass(frozen=True)
class ModelVariants:
    """One model in each format that is here, such as a .tflite and its twin for an Edge TPU."""

    models: tuple[Model, ...]

    @property
    def primary(self) -> Model:
        """The one that a CPU can run, if there is one."""
        return self.models[0]

    def in_format(self, *formats: str) -> Model | None:
        """The first that is in one of these formats."""
        return next((model for model in self.models if model.format in formats), None)
