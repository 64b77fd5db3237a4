"""A model's tensors in the form of its twin's, which may differ in order and quantisation."""

from collections.abc import Sequence

import numpy as np

from edgesight.models.model import Model
from edgesight.tensors import Array, TensorSpec


def convert(stored: Array, source: TensorSpec, target: TensorSpec) -> Array:
    if (source.dtype, source.scale, source.zero_point) == (target.dtype, target.scale, target.zero_point):
        return stored
    levels = source.dequantise(stored) / (target.scale or 1) + target.zero_point
    if np.issubdtype(target.dtype, np.integer):
        bounds = np.iinfo(target.dtype)
        levels = levels.round().clip(bounds.min, bounds.max)
    return levels.astype(target.dtype)


def convert_outputs(outputs: Sequence[Array], source: Model, target: Model) -> list[Array]:
    """Of a twin's outputs, only those that the decoder reads can be matched. Any other is zeros."""
    if source.digest == target.digest:
        return list(outputs)
    converted = [np.zeros(spec.shape, spec.dtype) for spec in target.outputs]
    for ours, theirs in zip(source.output_order, target.output_order, strict=True):
        converted[theirs] = convert(outputs[ours], source.outputs[ours], target.outputs[theirs])
    return converted
