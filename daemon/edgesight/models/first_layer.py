"""What the weights of a model's first convolution suggest of the pixels that it was trained on."""

from contextlib import suppress

import numpy as np

from edgesight.models.model import MINUS_ONE_TO_ONE, RAW, ZERO_TO_ONE, Normalisation
from edgesight.models.operators import CONVERSIONS, RESHAPES, RESIZES, OperatorGraph
from edgesight.models.structure import DAMAGE
from edgesight.values.tensors import Array

MAX_LEADING_OPS = 12
MIN_FILTERS = 8
MAX_RAW_GAIN = 0.08  # a trained filter's norm is 0.3 to 40 for pixels near 1, and a 255th of that for bytes
UNIT_MEANS = 0.15, 0.65  # of pictures from 0 to 1; from -1 to 1 they average about 0
MIN_STANDARD_ERRORS = 3.0
_HARMLESS = (*CONVERSIONS, *RESHAPES, *RESIZES, "PAD", "TRANSPOSE")


def guess_normalisation(graph: OperatorGraph, usual: Normalisation = MINUS_ONE_TO_ONE) -> Normalisation:
    """The usual one, unless the weights plainly fit 0 to 255 or 0 to 1."""
    with suppress(*DAMAGE), np.errstate(all="ignore"):
        if layer := _first_convolution(graph):
            return _from_weights(*layer) or usual
    return usual


def _from_weights(filters: Array, bias: Array) -> Normalisation | None:
    norms = np.linalg.norm(filters, axis=1)
    alive = norms > 0.01 * np.median(norms)
    if alive.sum() < MIN_FILTERS:
        return None
    if np.median(norms[alive]) < MAX_RAW_GAIN:
        return RAW
    # Batch normalisation, once folded in, subtracts from each bias its filter's sum times the mean pixel.
    sums, bias = filters[alive].sum(axis=1), bias[alive]
    sums, bias = sums - sums.mean(), bias - bias.mean()
    mean = -(sums @ bias) / (sums @ sums)
    error = np.sqrt(((bias + mean * sums) ** 2).sum() / (len(sums) - 2) / (sums @ sums))
    is_unit = UNIT_MEANS[0] < mean < UNIT_MEANS[1] and mean > MIN_STANDARD_ERRORS * error
    return ZERO_TO_ONE if is_unit else None


def _first_convolution(graph: OperatorGraph) -> tuple[Array, Array] | None:
    """A row of weights for each filter, and the biases, with any scaling before them folded in."""
    tensor, gain, offset = graph.input, 1.0, 0.0
    for _ in range(MAX_LEADING_OPS):
        if (operator := graph.consumer(tensor)) is None:
            return None
        if operator.name not in _HARMLESS:
            constants = [graph.constant(each) for each in operator.inputs if each not in (tensor, -1)]
            values = [each.astype(float) for each in constants if each is not None]
            if not values or len(values) < len(constants):
                return None
            if operator.name == "CONV_2D":
                filters = values[0].reshape(len(values[0]), -1)
                return filters * gain, sum(values[1:], offset * filters.sum(axis=1))
            number = float(values[0].mean())
            steps = {
                "MUL": (number, 0),
                "DIV": (1 / (number or 1), 0),
                "ADD": (1, number),
                "SUB": (1, -number),
            }
            if operator.name not in steps:
                return None
            factor, term = steps[operator.name]
            gain, offset = gain * factor, offset * factor + term
        tensor = operator.outputs[0]
    return None
