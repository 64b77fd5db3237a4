"""Segment Anything 2.1 for still pictures, from Hugging Face's `sam2.1-hiera-tiny` checkpoint.

A GPU takes every op: no tensor has more than four axes, and choices are made by arithmetic, not booleans.
"""

from pathlib import Path

from edgesight import graph as g
from edgesight.graph.networks.sam.decoder import decode_mask
from edgesight.graph.networks.sam.encoder import encode_image


def write(weights: g.Weights, path: Path, side: int) -> None:
    encoder = encode_image(weights, side)
    g.save(path, {"encode_image": encoder, "decode_mask": decode_mask(weights, encoder.outputs, side)})
