"""Segment Anything 2.1 for still pictures, from Hugging Face's `sam2.1-hiera-tiny` checkpoint.

A GPU takes every op: no tensor has more than four axes, and choices are made by arithmetic, not booleans.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgesight import graph as g
from edgesight.graph.networks.resnet import MEAN, STD
from edgesight.models.decoders.sam import SLOTS, Role
from edgesight.values.tensors import Array

GLOBAL_BLOCKS = (5, 7, 9)
TEXTURE_VALUES = 4 * 8192  # down one side of the largest texture that WebGPU promises
BICUBIC_SHARPNESS = -0.75  # PyTorch's

HEADS = 8
LAYERS = 2
MASKS = 4
NORM_EPSILON = 1e-5
HIDDEN = -1e4  # added to attention's scores; still finite in half precision


def write(weights: g.Weights, path: Path, side: int) -> None:
    """Save the encoder and the decoder as two signatures, for pictures of `side` x `side`."""
    encoder = encode_image(weights, side)
    g.save(path, {"encode_image": encoder, "decode_mask": decode_mask(weights, encoder.outputs, side)})


def linear(x: g.Tensor, weights: g.Weights, int8: bool = False) -> g.Tensor:
    """PyTorch's Linear."""
    return g.fully_connected(x, weights["weight"], weights["bias"], int8=int8)


def norm(x: g.Tensor, weights: g.Weights, epsilon: float = 1e-6) -> g.Tensor:
    """PyTorch's LayerNorm."""
    return g.layer_norm(x, weights["weight"], weights["bias"], epsilon=epsilon)


def feed_forward(
    x: g.Tensor, weights: g.Weights, activate: Callable[[g.Tensor], g.Tensor] = g.relu
) -> g.Tensor:
    """A perceptron of two or three layers."""
    x = activate(linear(x, weights / "proj_in"))
    if "layers.0.weight" in weights:
        x = activate(linear(x, weights / "layers.0"))
    return linear(x, weights / "proj_out")


class Stage(NamedTuple):
    """The backbone's blocks at one resolution."""

    blocks: range
    heads: int
    window: int


STAGES = (
    Stage(range(1), 1, 8),
    Stage(range(1, 3), 2, 4),
    Stage(range(3, 10), 4, 14),
    Stage(range(10, 12), 8, 7),
)


def encode_image(weights: g.Weights, side: int) -> g.Graph:
    """The image encoder, which takes RGB from 0 to 255."""
    image = g.placeholder("image", (1, side, side, 3))
    # Not a division: a GPU pads three channels to four, and 0 / 0 there would spread through the convolution.
    normalised = (image - MEAN) * np.reciprocal(STD)
    fine, medium, coarse, coarsest = _backbone(normalised, weights / "vision_encoder.backbone")
    neck, decoder = weights / "vision_encoder.neck.convs", weights / "mask_decoder"
    from_above = g.resize(pointwise(coarsest, neck / 0), coarse.shape[1], coarse.shape[2], "nearest")
    features = {
        "coarse": pointwise(coarse, neck / 1) + from_above + absences(weights),
        "medium": pointwise(pointwise(medium, neck / 2), decoder / "conv_s1"),
        "fine": pointwise(pointwise(fine, neck / 3), decoder / "conv_s0"),
    }
    return g.Graph(image, features)


def absences(weights: g.Weights) -> Array:
    """The embeddings that say that there are no earlier frames, and no mask as a prompt."""
    both: Array = weights["no_memory_embedding"] + weights["prompt_encoder.no_mask_embed.weight"]
    return both.ravel()


def pointwise(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    """PyTorch's Conv2d of 1x1."""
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
    """Attend in batches that fit a texture. A GPU accepts a larger one, and then answers with zeros."""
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


class Decoded(NamedTuple):
    """The mask decoder's answer."""

    masks: g.Tensor  # four, as logits at a quarter of the picture's side
    scores: g.Tensor  # the IoU that it expects of each
    object_score: g.Tensor  # a logit for there being an object at all
    mask_tokens: g.Tensor


def decode_mask(weights: g.Weights, features: Mapping[str, g.Tensor], side: int) -> g.Graph:
    """From the encoder's outputs and a prompt, the first three parts of `Decoded`."""
    maps = [g.placeholder(name, tensor.shape) for name, tensor in features.items()]
    points, roles = prompt_placeholders()
    masks, scores, object_score, _ = decode_prompt(weights, maps, points, roles, side)
    return g.Graph([*maps, points, roles], {"masks": masks, "scores": scores, "object_score": object_score})


def prompt_placeholders() -> tuple[g.Tensor, g.Tensor]:
    """The placeholders for the points and roles that `encode_prompt` gives."""
    return g.placeholder("points", (1, SLOTS, 2)), g.placeholder("roles", (1, SLOTS, 1))


def output_tokens(weights: g.Weights) -> Array:
    """The tokens from which the decoder reads its answers. They come before the prompt's."""
    names = ("obj_score_token", "iou_token", "mask_tokens")
    return np.concatenate([weights[f"mask_decoder.{name}.weight"] for name in names])


def decode_prompt(
    weights: g.Weights, features: Sequence[g.Tensor], points: g.Tensor, roles: g.Tensor, side: int
) -> Decoded:
    """The answer to points and a box."""
    questions = output_tokens(weights)
    prompt = _embed_prompt(points + 0.5 / side, roles, weights / "prompt_encoder")
    # The graph's shapes are fixed, so a short prompt leaves slots that attention must not see.
    unused = g.concatenate([np.zeros((1, len(questions), 1)), _one_hot(roles, [Role.UNUSED])], 1)
    tokens = g.concatenate([questions[None], prompt], 1)
    return decode(weights, features, tokens, unused.reshape(1, 1, 1, -1) * HIDDEN)


def decode(
    weights: g.Weights, features: Sequence[g.Tensor], tokens: g.Tensor, token_mask: g.Tensor | None
) -> Decoded:
    """The answer to `output_tokens` and an embedded prompt."""
    (coarse, medium, fine), decoder = features, weights / "mask_decoder"
    transformer = _TwoWayTransformer(tokens, _grid(weights, coarse.shape[1]), token_mask)
    tokens, pixels = transformer.run(coarse.reshape(1, -1, coarse.shape[3]), decoder / "transformer")

    detail = _upscale(pixels.reshape(*coarse.shape), medium, fine, decoder)
    heads = decoder / "output_hypernetworks_mlps"
    filters = g.concatenate([feed_forward(tokens[:, 2 + n, None], heads / n) for n in range(MASKS)], 1)
    masks = g.matmul(detail.reshape(1, -1, detail.shape[3]), filters, transpose_b=True)
    return Decoded(
        masks.reshape(*detail.shape[:3], MASKS),
        g.sigmoid(feed_forward(tokens[:, 1], decoder / "iou_prediction_head")),
        feed_forward(tokens[:, 0], decoder / "pred_obj_score_head"),
        tokens[:, 2 : 2 + MASKS],
    )


def _embed_prompt(points: g.Tensor, roles: g.Tensor, weights: g.Weights) -> g.Tensor:
    angles = g.fully_connected(points * 2 - 1, 2 * np.pi * weights["shared_embedding.positional_embedding"].T)
    places = g.concatenate([g.sin(angles), g.cos(angles)], -1) * g.clip(roles + 1, 0, 1)  # END has no place
    meanings = np.concatenate([weights["not_a_point_embed.weight"], weights["point_embed.weight"]])
    return places + g.fully_connected(
        _one_hot(roles, [role for role in Role if role >= Role.END]), meanings.T
    )


def _one_hot(roles: g.Tensor, kinds: list[Role]) -> g.Tensor:
    return g.relu(1 - abs(g.fully_connected(roles, np.ones((len(kinds), 1)), -np.array(kinds))))


def _grid(weights: g.Weights, side: int) -> Array:
    """The place of each pixel, encoded as a prompt's points are."""
    centres = (np.arange(side) + 0.5) / side * 2 - 1
    points = np.stack(np.meshgrid(centres, centres), -1).reshape(1, -1, 2)
    angles = 2 * np.pi * points @ weights["shared_image_embedding.positional_embedding"]
    return np.concatenate([np.sin(angles), np.cos(angles)], -1)


class _TwoWayTransformer:
    """The tokens look at the picture, and the picture looks back. Each is told its place at every step."""

    def __init__(self, tokens: g.Tensor, grid: Array, token_mask: g.Tensor | None) -> None:
        self._prompt = tokens
        self._grid = g.constant(grid)
        self._token_mask = token_mask

    def run(self, pixels: g.Tensor, weights: g.Weights) -> tuple[g.Tensor, g.Tensor]:
        tokens = self._prompt
        for index in range(LAYERS):
            tokens, pixels = self._layer(tokens, pixels, weights / "layers" / index, first=index == 0)
        tokens += _attend(
            tokens + self._prompt, pixels + self._grid, pixels, weights / "final_attn_token_to_image"
        )
        return norm(tokens, weights / "layer_norm_final_attn", NORM_EPSILON), pixels

    def _layer(
        self, tokens: g.Tensor, pixels: g.Tensor, weights: g.Weights, first: bool
    ) -> tuple[g.Tensor, g.Tensor]:
        def normalise(x: g.Tensor, step: int) -> g.Tensor:
            return norm(x, weights / f"layer_norm{step}", NORM_EPSILON)

        placed_tokens, placed_pixels = tokens if first else tokens + self._prompt, pixels + self._grid
        seen = _attend(placed_tokens, placed_tokens, tokens, weights / "self_attn", self._token_mask)
        tokens = normalise(seen if first else tokens + seen, 1)
        seen = _attend(tokens + self._prompt, placed_pixels, pixels, weights / "cross_attn_token_to_image")
        tokens = normalise(tokens + seen, 2)
        tokens = normalise(tokens + feed_forward(tokens, weights / "mlp"), 3)
        looking_back = weights / "cross_attn_image_to_token"
        seen = _attend(placed_pixels, tokens + self._prompt, tokens, looking_back, self._token_mask)
        return tokens, normalise(pixels + seen, 4)


def _attend(
    query: g.Tensor, key: g.Tensor, value: g.Tensor, weights: g.Weights, mask: g.Tensor | None = None
) -> g.Tensor:
    projected = (
        linear(query, weights / "q_proj"),
        linear(key, weights / "k_proj"),
        linear(value, weights / "v_proj"),
    )
    return linear(g.attention(*projected, heads=HEADS, mask=mask), weights / "o_proj")


def _upscale(pixels: g.Tensor, medium: g.Tensor, fine: g.Tensor, weights: g.Weights) -> g.Tensor:
    def double(x: g.Tensor, conv: g.Weights) -> g.Tensor:
        return g.transposed_conv2d(x, conv.filters().swapaxes(0, 3), conv["bias"], stride=2)

    x = g.gelu(norm(double(pixels, weights / "upscale_conv1") + medium, weights / "upscale_layer_norm"))
    return g.gelu(double(x, weights / "upscale_conv2") + fine)
