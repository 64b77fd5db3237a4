"""The taught network: brightness levelling, a base cut at its last feature map, and a linear head."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesight import limits
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.graph.writer import write_model
from edgesight.models.catalogue import catalogue_files
from edgesight.models.decoders.classifier import CLASSIFIER
from edgesight.models.formats import describe_tflite
from edgesight.models.metadata import OUR_NOTES, read_metadata
from edgesight.models.operators import MAX_TRACED
from edgesight.models.preprocess import describe_scaling, pixel_format
from edgesight.models.structure import DAMAGE, UnreadableModel, read_structure
from edgesight.models.tflite_graph import TfliteGraph
from edgesight.plumbing.files import read_limited
from edgesight.teaching.notes import FORMAT
from edgesight.teaching.regression import Linear
from edgesight.teaching.splice import Splice
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)

MEAN_LEVEL, MAX_GAIN = 110.0, 8.0
POOL_SHARE = 0.6  # of the map's side, for each of 2 x 2 overlapping windows
MAX_CHANNELS = 2048
GATE_SLOPE = 60.0  # of the sigmoid that takes every score to 0 for an unfamiliar picture


class Base:
    """A classifier or an embedder, read with no runtime. Raises InputError."""

    def __init__(self, settings: ModelConfig) -> None:
        path = settings.path or catalogue_files(settings)[0]
        self._content = read_limited(path, limits.MODEL_BYTES)
        try:
            structure, graph = read_structure(self._content), TfliteGraph(self._content)
            if structure.custom_ops:
                raise UnreadableModel(f"a base can't have the custom op {min(structure.custom_ops)}")
            shapes = [spec.shape for spec in structure.outputs]
            if (
                len(structure.inputs) != 1
                or len(shapes) != 1
                or math.prod(shapes[0]) != max(shapes[0], default=0)
            ):
                raise UnreadableModel("a base is a classifier or an embedder, and this is neither")
            self._input, metadata = structure.inputs[0], read_metadata(self._content, structure.metadata)
            self.pixels, source = pixel_format(
                describe_tflite(self._content, structure, metadata), CLASSIFIER, settings
            )
            self._map = _last_feature_map(graph)
            self._map_shape = graph.shape(self._map)
        except UnreadableModel as error:
            raise InputError(f"{path}: {error}") from None
        except DAMAGE:
            raise InputError(f"{path}: the model file is damaged; fetch it again") from None
        if source == "guess":
            log.warning(
                "%s doesn't say how to scale pixels; %s is a guess", path, describe_scaling(self.pixels)
            )
        self.feature_count = 4 * self._map_shape[3]

    def write_features(self, path: Path) -> None:
        """A model whose output is a picture's features, as a vector of length 1."""
        net, pixels, features = self._up_to_features()
        self._write(path, net.to_bytes(pixels, features), [str(n) for n in range(self.feature_count)])

    def write_classifier(
        self, path: Path, labels: Sequence[str], head: Linear, prototypes: Array, min_cosine: float
    ) -> None:
        """Its scores add up to 1, or to 0 for a picture that is like none of the `prototypes`.

        `split.py` reads the ops after the features back, so other ops here need another FORMAT.
        """
        net, pixels, features = self._up_to_features()
        logits = net.dense(features, head.weights.T, head.bias)
        scores = net.add("SOFTMAX", [logits], (1, len(labels)), "SoftmaxOptions", Beta=1.0)
        margins = net.dense(
            features, GATE_SLOPE * prototypes, np.full(len(prototypes), -GATE_SLOPE * min_cosine)
        )
        gate = net.add("LOGISTIC", [net.reduce("REDUCE_MAX", margins)], (1, 1))
        self._write(path, net.to_bytes(pixels, net.arithmetic("MUL", scores, gate)), labels)

    def _up_to_features(self) -> tuple[Splice, int, int]:
        net, shape = Splice(self._content), self._input.shape
        pixels = net.tensor(replace(self._input, name="pixels", dtype="uint8", scale=1.0, zero_point=0))
        levels = net.add("DEQUANTIZE", [pixels], shape)
        mean = net.arithmetic("MAXIMUM", net.reduce("MEAN", levels), MEAN_LEVEL / MAX_GAIN)
        levels = net.arithmetic("MUL", levels, net.arithmetic("DIV", net.constant(MEAN_LEVEL), mean))
        levels = net.arithmetic("MINIMUM", levels, 255.0)
        axis = (-1, 1, 1) if self.pixels.channels_first else (-1,)
        offset, spread = (np.reshape(values, axis) for values in (self.pixels.mean, self.pixels.std))
        levels = net.arithmetic("MUL", net.arithmetic("SUB", levels, offset), 1 / spread)
        features = net.run_base(levels, self._map)

        _, height, width, channels = self._map_shape
        rows, columns = (min(math.ceil(POOL_SHARE * side), side - 1) for side in (height, width))
        rows, columns = max(rows, height // 2), max(columns, width // 2)
        window = {
            "FilterHeight": rows,
            "FilterWidth": columns,
            "StrideH": height - rows,
            "StrideW": width - columns,
        }
        features = net.add(
            "AVERAGE_POOL_2D", [features], (1, 2, 2, channels), "Pool2DOptions", Padding=1, **window
        )
        flat = 1, self.feature_count
        features = net.add("RESHAPE", [features, net.constant(flat, "int32")], flat)
        square = net.arithmetic("ADD", net.reduce("SUM", net.arithmetic("MUL", features, features)), 1e-6)
        return net, pixels, net.arithmetic("MUL", features, net.add("RSQRT", [square], (1, 1)))

    def _write(self, path: Path, flatbuffer: bytes, labels: Sequence[str]) -> None:
        notes = {"decoder": "classifier", "resize": "stretch", "mean": 0, "std": 1, "taught": FORMAT}
        notes["channels"] = self.pixels.channel_order
        texts = {OUR_NOTES: json.dumps(notes), "labels.txt": "".join(f"{label}\n" for label in labels)}
        write_model(path, flatbuffer, {name: text.encode() for name, text in texts.items()})


def _last_feature_map(graph: TfliteGraph) -> int:
    tensor = graph.output()
    for _ in range(MAX_TRACED):
        if not (operator := graph.producer(tensor)):
            break
        match graph.shape(tensor):
            case (1, height, width, channels) if 1 < min(height, width) <= max(height, width) < channels:
                if channels > MAX_CHANNELS:
                    raise UnreadableModel(
                        f"its last feature map has more than the limit of {MAX_CHANNELS} channels"
                    )
                return tensor
        tensor = operator.inputs[0]
    raise UnreadableModel("a base needs convolutions, and this has no feature map")
