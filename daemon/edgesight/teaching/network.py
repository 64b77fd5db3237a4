"""The taught network: brightness levelling, a base cut at its last feature map, and a linear head."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight import limits
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.graph.splice import wrap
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
        """Write a model whose output is a picture's features, as a vector of length 1."""
        self._write(path, [str(n) for n in range(self.feature_count)], lambda features: features)

    def write_classifier(
        self, path: Path, labels: Sequence[str], head: Linear, prototypes: Array, min_cosine: float
    ) -> None:
        """Write a model whose scores add up to 1, or to 0 for a picture like none of the `prototypes`.

        `split.py` reads the ops after the features back, so other ops here need another FORMAT.
        """

        def classify(features: g.Tensor) -> g.Tensor:
            scores = g.softmax(g.fully_connected(features, head.weights.T, head.bias))
            thresholds = np.full(len(prototypes), GATE_SLOPE * min_cosine)
            margins = g.fully_connected(features, GATE_SLOPE * prototypes, -thresholds)
            return scores * g.sigmoid(margins.max(1, keepdims=True))

        self._write(path, labels, classify)

    def _levelling(self) -> g.Graph:
        """The ops before the base: they level a picture's brightness, and scale it as the base expects."""
        pixels = g.placeholder("pixels", self._input.shape, "uint8", scale=1.0)
        levels = g.dequantise(pixels)
        mean = g.maximum(levels.mean(range(1, levels.rank), keepdims=True), [MEAN_LEVEL / MAX_GAIN])
        levels = g.minimum(levels * g.divide([MEAN_LEVEL], mean), [255.0])
        axis = (-1, 1, 1) if self.pixels.channels_first else (-1,)
        offset, spread = (np.reshape(values, axis) for values in (self.pixels.mean, self.pixels.std))
        return g.Graph(pixels, (levels - offset) * (1 / spread))

    def _write(self, path: Path, labels: Sequence[str], head: Callable[[g.Tensor], g.Tensor]) -> None:
        feature_map = g.placeholder("map", self._map_shape)
        after = g.Graph(feature_map, head(_pooled(feature_map)))
        flatbuffer = wrap(self._content, self._levelling(), self._map, after)
        notes = {"decoder": "classifier", "resize": "stretch", "mean": 0, "std": 1, "taught": FORMAT}
        notes["channels"] = self.pixels.channel_order
        texts = {OUR_NOTES: json.dumps(notes), "labels.txt": "".join(f"{label}\n" for label in labels)}
        write_model(path, flatbuffer, {name: text.encode() for name, text in texts.items()})


def _pooled(feature_map: g.Tensor) -> g.Tensor:
    """The averages of 2 x 2 overlapping windows, as one vector of length 1."""
    _, height, width, _ = feature_map.shape
    rows, columns = (max(min(math.ceil(POOL_SHARE * side), side - 1), side // 2) for side in (height, width))
    pooled = g.average_pool(feature_map, (rows, columns), stride=(height - rows, width - columns))
    features = pooled.reshape(1, -1)
    return features * g.rsqrt((features * features).sum(1, keepdims=True) + np.full(1, 1e-6))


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
