"""ResNet-18 from a timm checkpoint: normalised pixels in, logits out."""

from importlib import resources
from pathlib import Path

import numpy as np

from edgesight import graph as g

SIDE = 224
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
BLOCKS_PER_STAGE = (2, 2, 2, 2)
NORM_EPSILON = 1e-5


def write(weights: g.Weights, path: Path) -> None:
    """Save the classifier with its labels and scaling."""
    # ImageNet's class names, each the first of its WordNet synonyms.
    names = resources.files(__package__).joinpath("imagenet_classes.txt").read_text().splitlines()
    labels = names if len(names) == len(weights["fc.bias"]) else []  # a fine-tuned one has classes of its own
    resnet18(weights).save(path, labels=labels, decoder="classifier", resize="crop", mean=MEAN, std=STD)


def resnet18(weights: g.Weights) -> g.Graph:
    """The graph, with each batch norm folded into its convolution."""
    image = g.placeholder("image", (1, SIDE, SIDE, 3))
    x = g.relu(_normalised_conv(image, weights / "conv1", weights / "bn1", stride=2))
    x = g.max_pool(g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, stride=2)  # after ReLU, a zero never wins
    for stage, blocks in enumerate(BLOCKS_PER_STAGE, 1):
        for block in range(blocks):
            x = _block(x, weights / f"layer{stage}" / block, stride=2 if stage > 1 and block == 0 else 1)
    logits = g.fully_connected(g.reduce_mean(x, (1, 2)), weights["fc.weight"], weights["fc.bias"])
    return g.Graph(image, {"logits": logits})


def _block(x: g.Tensor, weights: g.Weights, stride: int) -> g.Tensor:
    inner = g.relu(_normalised_conv(x, weights / "conv1", weights / "bn1", stride))
    inner = _normalised_conv(inner, weights / "conv2", weights / "bn2")
    if stride > 1:
        x = _normalised_conv(x, weights / "downsample.0", weights / "downsample.1", stride)
    return g.relu(x + inner)


def _normalised_conv(x: g.Tensor, conv: g.Weights, norm: g.Weights, stride: int = 1) -> g.Tensor:
    """A convolution with the batch norm after it folded into its weights."""
    gain = norm["weight"] / np.sqrt(norm["running_var"] + NORM_EPSILON)
    filters, bias = conv.filters() * gain[:, None, None, None], norm["bias"] - norm["running_mean"] * gain
    return g.conv2d(x, filters, bias, stride=stride, padding=filters.shape[1] // 2)
