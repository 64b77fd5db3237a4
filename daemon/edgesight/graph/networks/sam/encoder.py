"""The image encoder: a Hiera backbone, and a neck that gives features at three scales."""

from typing import NamedTuple

import numpy as np

from edgesight import graph as g
from edgesight.graph.networks.resnet import MEAN, STD
from edgesight.graph.networks.sam.layers import feed_forward, linear, norm
from edgesight.tensors import Array


class Stage(NamedTuple):
    blocks: range
    heads: int
    window: int


STAGES = (
    Stage(range(1), 1, 8),
    Stage(range(1, 3), 2, 4),
    Stage(range(3, 10), 4, 14),
    Stage(range(10, 12), 8, 7),
)
GLOBAL_BLOCKS = (5, 7, 9)
TEXTURE_VALUES = 4 * 8192  # down one side of the largest texture that WebGPU promises
BICUBIC_SHARPNESS = -0.75  # PyTorch's


def encode_image(weights: g.Weights, side: int) -> g.Graph:
    """Takes RGB from 0 to 255."""
    image = g.placeholder("image", (1, side, side, 3))
    # Not a division: a GPU pads three channels to four, and 0 / 0 there would spread through the convolution.
    normalised = (image - MEAN) * np.reciprocal(STD)
    fine, medium, coarse, coarsest = _backbone(normalised, weights / "vision_encoder.backbone")
    neck, decoder = weights / "vision_encoder.neck.convs", weights / "mask_decoder"
    from_above = g.resize(_pointwise(coarsest, neck / 0), coarse.shape[1], coarse.shape[2], "nearest")
    # A still picture has no earlier frames, and we take no mask as a prompt.
    absences = weights["no_memory_embedding"].ravel() + weights["prompt_encoder.no_mask_embed.weight"].ravel()
    features = {
        "coarse": _pointwise(coarse, neck / 1) + from_above + absences,
        "medium": _pointwise(_pointwise(medium, neck / 2), decoder / "conv_s1"),
        "fine": _pointwise(_pointwise(fine, neck / 3), decoder / "conv_s0"),
    }
    return g.Graph(image, features)


def _pointwise(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    return g.conv2d(x, weights.filters(), weights["bias"])


def _backbone(image: g.Tensor, weights: g.Weights) -> list[g.Tensor]:
    patches = weights / "patch_embed.projection"
    x = g.conv2d(image, patches.filters(), patches["bias"], stride=4, padding=3)
    x += _positions(weights, x.shape[1])
    stage_ends, window = [], STAGES[0].window
    for stage in STAGES:
        for index in stage.blocks:
            x = _block(
                x, weights / "blocks" / index, stage.heads, x.shape[1] if index in GLOBAL_BLOCKS else window
            )
            window = stage.window  # a stage's first block still has the window of the stage before
        stage_ends.append(x)
    return stage_ends


def _positions(weights: g.Weights, side: int) -> Array:
    background, tile = weights["pos_embed"][0], weights["pos_embed_window"][0]
    stretch, repeats = _bicubic(background.shape[1], side), side // tile.shape[1]
    positions: Array = stretch @ background @ stretch.T + np.tile(tile, (1, repeats, repeats))
    return positions.transpose(1, 2, 0)[None]


def _bicubic(length: int, new_length: int) -> Array:
    """The matrix that stretches an axis by cubic convolution, repeating its ends."""
    taps = np.arange(-2, length + 2)
    centres = (np.arange(new_length) + 0.5) * length / new_length - 0.5
    d, a = np.abs(centres[:, None] - taps), BICUBIC_SHARPNESS
    kernel = np.select(
        [d < 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)]
    )
    matrix: Array = kernel @ np.eye(length)[taps.clip(0, length - 1)]
    return matrix


def _block(x: g.Tensor, weights: g.Weights, heads: int, window: int) -> g.Tensor:
    """A block with a `proj` starts a stage: it halves the sides and doubles the channels."""
    halves = "proj.weight" in weights
    normalised = norm(x, weights / "layer_norm1")
    if halves:
        x = g.max_pool(linear(normalised, weights / "proj"), 2)
    windows = _cut_windows(normalised, window)
    parts = zip(np.split(weights["attn.qkv.weight"], 3), np.split(weights["attn.qkv.bias"], 3), strict=True)
    query, key, value = (g.fully_connected(windows, weight, bias) for weight, bias in parts)
    if halves:
        query = g.max_pool(query, 2)
    mixed = _attend_within_windows(query, key, value, heads)
    x += linear(_join_windows(mixed, x.shape[1]), weights / "attn.proj")
    return x + feed_forward(norm(x, weights / "layer_norm2"), weights / "mlp", g.gelu)


def _attend_within_windows(query: g.Tensor, key: g.Tensor, value: g.Tensor, heads: int) -> g.Tensor:
    """In batches that fit a texture. A GPU takes a larger one too, and then answers with zeros."""
    _, height, side, channels = query.shape
    batch = TEXTURE_VALUES // max(channels, heads * key.shape[2] ** 2)

    def tokens(x: g.Tensor, first: int) -> g.Tensor:
        window = x.shape[2]
        return x[:, first * window : (first + batch) * window].reshape(-1, window**2, channels)

    mixed = [
        g.attention(tokens(query, first), tokens(key, first), tokens(value, first), heads=heads)
        for first in range(0, height // side, batch)
    ]
    return g.concatenate([part.reshape(1, -1, side, channels) for part in mixed], 1)


def _cut_windows(x: g.Tensor, window: int) -> g.Tensor:
    """Square windows, one below the other in a picture that is one window wide."""
    _, side, _, channels = x.shape
    across = -(-side // window)
    spare = (0, across * window - side)
    rows = g.pad(x, [(0, 0), spare, spare, (0, 0)]).reshape(across, window, across, window * channels)
    return rows.transpose(0, 2, 1, 3).reshape(1, -1, window, channels)


def _join_windows(windows: g.Tensor, side: int) -> g.Tensor:
    _, _, window, channels = windows.shape
    across = -(-side // window)
    rows = windows.reshape(across, across, window, window * channels).transpose(0, 2, 1, 3)
    return rows.reshape(1, across * window, across * window, channels)[:, :side, :side]
