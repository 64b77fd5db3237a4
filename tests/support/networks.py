"""Small real .tflite files whose outputs a test chooses."""

import numpy as np

from edgesight import graph as g


def fixed_answers(path, outputs, size=(64, 64), **description):
    """A model that gives these arrays, or tensors, for any picture."""
    image = g.placeholder("image", (1, size[1], size[0], 3))
    nothing = g.reduce_max(image) * 0
    tensors = [g.constant(np.asarray(output, np.float32)) + nothing for output in outputs]
    return g.Graph(image, tensors).save(path, **description)


def ssd_rows(*rows, slots=5):
    """Boxes, classes, scores and count for rows of (top, left, bottom, right, class, score)."""
    table = np.zeros((1, slots, 6))
    table[0, : len(rows)] = np.reshape(rows, (-1, 6))
    return [table[..., :4], table[..., 4], table[..., 5], [len(rows)]]
