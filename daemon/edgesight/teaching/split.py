"""A taught model in two parts: the base, which many have in common, and its own small head."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesight.graph.splice import shorten
from edgesight.models.archive import ZIP_DAMAGE, open_zip
from edgesight.models.decoders.classifier import MAX_CLASSES
from edgesight.models.file import ModelFile
from edgesight.models.model import Family, Model
from edgesight.models.operators import Operator
from edgesight.models.structure import DAMAGE, UnreadableModel, read_structure
from edgesight.models.tflite_graph import TfliteGraph
from edgesight.teaching.regression import Linear
from edgesight.values.geometry import Box
from edgesight.values.results import Classification
from edgesight.values.tensors import Array

HEAD_OPS = 6  # the last of a file that `Base.write_classifier` wrote
INT16_MAX = np.iinfo(np.int16).max


class Head:
    """What a taught model's last ops compute from its features, in numpy."""

    def __init__(self, classes: Linear, margins: Linear) -> None:
        self._classes = classes
        # The taught pictures are nearly all of a head. As int16 they take half the memory.
        self._step = np.float32(np.abs(margins.weights).max() / INT16_MAX or 1)
        self._pictures, self._bias = np.rint(margins.weights / self._step).astype(np.int16), margins.bias

    def scores(self, features: Array) -> Array:
        """The whole model's output, for the base's."""
        with np.errstate(invalid="ignore", over="ignore"):  # the decoder drops what isn't finite
            margin = (features @ self._pictures * self._step + self._bias).max()
            scores: Array = self._classes.predict(features) / (1 + np.exp(-margin))
        return scores


class Parts(NamedTuple):
    """`base` has the same digest for all models that were taught on one base."""

    base: Model
    head: Head


def split(model: Model) -> Parts | None:
    """A taught model's base and head. None if it doesn't end in teaching's ops, as after quantising."""
    if model.file is None:
        return None
    with model.file.open() as file:
        file.seek(0)
        content = file.read()
    try:
        graph = TfliteGraph(content)
        features, head = _read_head(graph)
        packed_at = min(each.header_offset for each in open_zip(content).infolist())
        base = shorten(content[:packed_at], model.op_count - HEAD_OPS, features)
        structure = read_structure(base)
        if head.scores(np.zeros(structure.outputs[0].shape, np.float32)).shape != model.outputs[0].shape:
            return None
    except (UnreadableModel, *DAMAGE, *ZIP_DAMAGE):
        return None
    base_file = ModelFile(model.path, base)
    base_model = Model(
        path=model.path,
        digest=base_file.digest,
        file=base_file,
        input=model.input,
        pixels=model.pixels,
        family=FEATURES,
        labels={},
        outputs=structure.outputs,
        op_count=structure.op_count,
    )
    return Parts(base_model, head)


def _read_head(graph: TfliteGraph) -> tuple[int, Head]:
    """The tensor of the features, and what follows it. Raises UnreadableModel or DAMAGE."""

    def producer(tensor: int, name: str) -> Operator:
        if (operator := graph.producer(tensor)) is None or operator.name != name:
            raise UnreadableModel(f"its head lacks {name}")
        return operator

    def dense(tensor: int) -> tuple[int, Linear]:
        source, *constants = producer(tensor, "FULLY_CONNECTED").inputs
        weights, bias = map(graph.constant, constants)
        if weights is None or bias is None or not (_is_plain(weights) and _is_plain(bias)):
            raise UnreadableModel("its head's weights aren't float32 numbers")
        return source, Linear(weights.copy().T, bias.copy())  # a view would keep the whole file in memory

    scores, gate = producer(graph.output(), "MUL").inputs
    features, classes = dense(producer(scores, "SOFTMAX").inputs[0])
    same_features, margins = dense(producer(producer(gate, "LOGISTIC").inputs[0], "REDUCE_MAX").inputs[0])
    if features != same_features:
        raise UnreadableModel("its head has two inputs")
    return features, Head(classes, margins)


def _is_plain(values: Array) -> bool:
    return values.dtype == np.float32 and bool(np.isfinite(values).all())


def _strongest(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Classification]:
    """A base's strongest features, which stand in for the classes by which backends are compared."""
    energies = np.nan_to_num(np.square(outputs[0].ravel()))
    shares = energies / (energies.max() or 1)
    best = np.argsort(-shares, kind="stable")[:MAX_CLASSES].tolist()
    return [Classification(f"feature {n}", n, float(shares[n])) for n in best if shares[n] > threshold]


FEATURES = Family(name="features", task="classification", decode=_strongest)
