"""SAM 2.1's memory, with which it follows an object from frame to frame.

The graphs hold no state: each call is given an object's memories, and answers with a new one. As in `sam.py`,
every choice is arithmetic, so that a GPU takes every op.
"""

from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight.graph.networks import sam
from edgesight.graph.networks.sam import HIDDEN, NORM_EPSILON, feed_forward, linear, norm
from edgesight.models.decoders.sam import STABILITY_MARGIN, STABLE
from edgesight.models.decoders.sam_video import MEMORIES, POINTERS
from edgesight.values.tensors import Array

ATTENTION_LAYERS, SHRINKING_LAYERS, FUSING_LAYERS = 4, 4, 2
WAVELENGTH_BASE = 10_000
POSITION_GAIN = 0.1
MASK_RANGE = 10  # the memory encoder takes a mask from -10 to 10


def write(weights: g.Weights, path: Path, side: int) -> None:
    """Save the signatures for still pictures, and two more that also take the encoder's outputs."""
    encoder = sam.encode_image(weights, side)
    features = [g.placeholder(name, tensor.shape) for name, tensor in encoder.outputs.items()]
    signatures = {
        "encode_image": encoder,
        "decode_mask": sam.decode_mask(weights, encoder.outputs, side),
        "start_track": start_track(weights, features, side),
        "follow_track": follow_track(weights, features),
    }
    g.save(path, signatures)


def start_track(weights: g.Weights, features: list[g.Tensor], side: int) -> g.Graph:
    """The graph for the prompted frame. `ambiguous` is 1 for a lone point, and else 0."""
    points, roles = sam.prompt_placeholders()
    ambiguous = g.placeholder("ambiguous", (1, 1, 1, 1))
    decoded = sam.decode_prompt(weights, features, points, roles, side)
    first = decoded.masks[..., :1]
    sure, possible = (
        _is_positive(first - level).mean((1, 2), keepdims=True)
        for level in (STABILITY_MARGIN, -STABILITY_MARGIN)
    )
    unstable, best = _is_positive(possible * STABLE - sure), _best_of_three(decoded.scores)

    def best_or_first(takes_best: g.Tensor) -> g.Tensor:
        return g.concatenate([1 - takes_best, *(takes_best * each for each in best)], -1)

    mask = (decoded.masks * best_or_first(g.maximum(ambiguous, unstable))).sum(-1, keepdims=True)
    # A prompted mask is remembered with hard edges.
    outputs = _remember(weights, features[0], decoded, mask, best_or_first(ambiguous), is_hard=True)
    return g.Graph([*features, points, roles, ambiguous], outputs)


def follow_track(weights: g.Weights, features: list[g.Tensor]) -> g.Graph:
    """The graph for later frames, given a `MemoryBank`'s arrays. `age` counts frames since the prompt."""
    coarse, medium, fine = features
    _, cells, _, channels = coarse.shape
    memories = g.placeholder(
        "memories", (1, MEMORIES, cells**2, len(weights["memory_encoder.projection.bias"]))
    )
    pointers, age = g.placeholder("pointers", (1, POINTERS, channels)), g.placeholder("age", (1, 1, 1, 1))

    # The encoder's output is for a still picture, so it has two embeddings that don't belong here.
    x = coarse + (POSITION_GAIN * _sine_grid(cells, channels) - sam.absences(weights))
    x = _MemoryAttention(weights, memories, pointers, age, cells).run(x.reshape(1, 1, -1, channels))
    x = x.reshape(coarse.shape) + weights["prompt_encoder.no_mask_embed.weight"].ravel()

    no_prompt = np.tile(weights["prompt_encoder.not_a_point_embed.weight"], (2, 1))
    tokens = np.concatenate([sam.output_tokens(weights), no_prompt])[None]
    # A GPU takes no op whose inputs are all constant, so these are made to depend on an input.
    decoded = sam.decode(weights, [x, medium, fine], pointers[:, : tokens.shape[1]] * 0 + tokens, None)
    best = _best_of_three(decoded.scores)
    choice = g.concatenate([best[0] * 0, *best], -1)
    mask = (decoded.masks * choice).sum(-1, keepdims=True)
    outputs = _remember(weights, coarse, decoded, mask, choice, is_hard=False)
    return g.Graph([*features, memories, pointers, age], outputs)


def _is_positive(x: g.Tensor) -> g.Tensor:
    """Exactly 1 where x is positive, and 0 elsewhere."""
    return -g.floor(g.clip(-x, -1, 0))


def _best_of_three(scores: g.Tensor) -> list[g.Tensor]:
    """1 for the best of masks 1 to 3, and 0 for the other two. The first wins a tie."""
    _, first, second, third = g.split(scores.reshape(1, 1, 1, -1), sam.MASKS, -1)
    second_leads, third_wins = _is_positive(second - first), _is_positive(third - g.maximum(first, second))
    return [(1 - second_leads) * (1 - third_wins), second_leads * (1 - third_wins), third_wins]


def _remember(
    weights: g.Weights,
    coarse: g.Tensor,
    decoded: sam.Decoded,
    mask: g.Tensor,
    choice: g.Tensor,
    *,
    is_hard: bool,
) -> dict[str, g.Tensor]:
    """A step's outputs. `choice` is 1 for the mask whose token points at the object.

    The mask of a hidden object is negative everywhere.
    """
    visible = _is_positive(decoded.object_score.reshape(1, 1, 1, 1))
    token = choice @ decoded.mask_tokens[None]
    no_object = weights["no_object_pointer"].ravel()
    pointer = (feed_forward(token, weights / "object_pointer_proj") - no_object) * visible + no_object

    whole = g.resize(mask, 4 * mask.shape[1], 4 * mask.shape[2])
    shares = (_is_positive(whole) if is_hard else g.sigmoid(whole)) * visible
    memory = _encode_memory(
        coarse - sam.absences(weights), (2 * shares - 1) * MASK_RANGE, weights / "memory_encoder"
    )
    occlusion = weights["occlusion_spatial_embedding_parameter"].reshape(-1, 1)
    memory += g.fully_connected(1 - visible, occlusion)
    return {"mask": (mask + 1) * visible - 1, "memory": memory, "pointer": pointer}


def _encode_memory(features: g.Tensor, mask: g.Tensor, weights: g.Weights) -> g.Tensor:
    for index in range(SHRINKING_LAYERS):
        layer = weights / "mask_downsampler.layers" / index
        mask = g.conv2d(mask, layer.filters("conv.weight"), layer["conv.bias"], stride=2, padding=1)
        mask = g.gelu(norm(mask, layer / "layer_norm"))
    x = sam.pointwise(features, weights / "feature_projection")
    x += sam.pointwise(mask, weights / "mask_downsampler.final_conv")
    for index in range(FUSING_LAYERS):
        layer = weights / "memory_fuser.layers" / index
        filters = layer.filters("depthwise_conv.weight").swapaxes(0, 3)
        inner = norm(g.depthwise_conv2d(x, filters, layer["depthwise_conv.bias"]), layer / "layer_norm")
        x += (
            linear(g.gelu(linear(inner, layer / "pointwise_conv1")), layer / "pointwise_conv2")
            * layer["scale"]
        )
    return sam.pointwise(x, weights / "projection")


class _MemoryAttention:
    """The frame's features attend to each other, and to the object's memories and pointers."""

    def __init__(
        self, weights: g.Weights, memories: g.Tensor, pointers: g.Tensor, age: g.Tensor, cells: int
    ) -> None:
        self._weights = weights / "memory_attention"
        channels, narrow = pointers.shape[-1], memories.shape[-1]
        parts = channels // narrow  # a pointer is cut into tokens as narrow as a memory's
        # Slot 0 is the prompted frame, which takes the last encoding. Slot n is n frames old.
        times = np.roll(weights["memory_temporal_positional_encoding"][:, 0], 1, 0)
        self._placed_memories = memories + (_sine_grid(cells, narrow).reshape(1, 1, -1, narrow) + times)
        pointer_tokens = pointers.reshape(1, 1, -1, narrow)
        self._placed_pointers = pointer_tokens + _pointer_times(weights, age, channels, parts)
        self._values = g.concatenate([memories.reshape(1, 1, -1, narrow), pointer_tokens], 2)

        slots = np.r_[np.arange(MEMORIES).repeat(cells**2), np.arange(POINTERS).repeat(parts)]
        self._unfilled = g.clip(g.fully_connected(age, -np.ones((len(slots), 1)), slots + 1), 0, 1) * HIDDEN

        rows, columns = np.indices((cells, cells)).reshape(2, -1, 1)
        speeds = _frequencies(channels // 4)
        self._angles = np.hstack([columns * speeds, rows * speeds])

    def run(self, x: g.Tensor) -> g.Tensor:
        for index in range(ATTENTION_LAYERS):
            layer = self._weights / "layers" / index
            x += self._attend_to_itself(norm(x, layer / "layer_norm1", NORM_EPSILON), layer / "self_attn")
            x += self._attend_to_memory(
                norm(x, layer / "layer_norm2", NORM_EPSILON), layer / "cross_attn_image"
            )
            inner = g.relu(linear(norm(x, layer / "layer_norm3", NORM_EPSILON), layer / "linear1"))
            x += linear(inner, layer / "linear2")
        return norm(x, self._weights / "layer_norm", NORM_EPSILON)

    def _attend_to_itself(self, x: g.Tensor, weights: g.Weights) -> g.Tensor:
        keys = g.rotary(_in_halves(x, weights / "k_proj"), self._angles)
        return _project(g.softmax(self._scores(x, keys, weights)) @ x, weights)

    def _attend_to_memory(self, x: g.Tensor, weights: g.Weights) -> g.Tensor:
        spatial = g.rotary(_in_halves(self._placed_memories, weights / "k_proj"), self._angles)
        placeless = _in_halves(self._placed_pointers, weights / "k_proj")
        keys = g.concatenate([spatial.reshape(1, 1, -1, x.shape[-1]), placeless], 2)
        return _project(g.softmax(self._scores(x, keys, weights) + self._unfilled) @ self._values, weights)

    def _scores(self, x: g.Tensor, keys: g.Tensor, weights: g.Weights) -> g.Tensor:
        queries = g.rotary(_in_halves(x, weights / "q_proj"), self._angles)
        return g.matmul(queries * x.shape[-1] ** -0.5, keys, transpose_b=True)


def _in_halves(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    """A projection with its even channels first. SAM turns neighbours, but halves are cheaper to turn."""
    order = np.arange(len(weights["bias"])).reshape(-1, 2).T.ravel()
    return g.fully_connected(x, weights["weight"][order], weights["bias"][order])


def _project(mixed: g.Tensor, weights: g.Weights) -> g.Tensor:
    """The value and output projections as one, after the mixing.

    With one head, whose shares sum to 1, that is the same sum, and memories are mixed while narrow.
    """
    outer = weights["o_proj.weight"]
    bias = outer @ weights["v_proj.bias"] + weights["o_proj.bias"]
    return g.fully_connected(mixed, outer @ weights["v_proj.weight"], bias)


def _pointer_times(weights: g.Weights, age: g.Tensor, channels: int, parts: int) -> g.Tensor:
    """Each pointer token's age, encoded."""
    slots = np.arange(POINTERS).repeat(parts)
    ages = g.fully_connected(age, (slots == 0)[:, None], slots).reshape(1, 1, -1, 1)
    angles = g.fully_connected(ages, _frequencies(channels // 4).repeat(2)[:, None] / (POINTERS - 1))
    waves = g.concatenate([g.sin(angles), g.cos(angles)], -1)
    return linear(waves, weights / "temporal_positional_encoding_projection_layer")


def _frequencies(count: int) -> Array:
    frequencies: Array = WAVELENGTH_BASE ** -(np.arange(count) / count)
    return frequencies


def _sine_grid(cells: int, channels: int) -> Array:
    """Each cell's row and then its column, as pairs of a sine and a cosine."""
    places = np.moveaxis(np.indices((cells, cells)) + 1, 0, -1) * 2 * np.pi / cells
    angles = places[..., None] * _frequencies(channels // 4)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(1, cells, cells, channels)
