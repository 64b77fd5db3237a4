"""The prompt encoder and the mask decoder."""

from collections.abc import Mapping

import numpy as np

from edgesight import graph as g
from edgesight.graph.networks.sam.layers import feed_forward, linear, norm
from edgesight.tensors import Array
from edgesight.vision.prompts import SLOTS, Role

HEADS = 8
LAYERS = 2
MASKS = 4
NORM_EPSILON = 1e-5
HIDDEN = -1e4  # added to attention's scores; still finite in half precision


def decode_mask(weights: g.Weights, features: Mapping[str, g.Tensor], side: int) -> g.Graph:
    """Gives four masks as logits at a quarter of `side`, the IoU that it expects of each, and a logit
    for there being an object at all."""
    coarse, medium, fine = (g.placeholder(name, tensor.shape) for name, tensor in features.items())
    points, roles = g.placeholder("points", (1, SLOTS, 2)), g.placeholder("roles", (1, SLOTS, 1))
    decoder = weights / "mask_decoder"
    questions = np.concatenate(
        [decoder[f"{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")]
    )
    prompt = _embed_prompt(points + 0.5 / side, roles, weights / "prompt_encoder")
    tokens = g.concatenate([questions[None], prompt], 1)
    # The graph's shapes are fixed, so a short prompt leaves slots that attention must not see.
    unused = g.concatenate([np.zeros((1, len(questions), 1)), _one_hot(roles, [Role.UNUSED])], 1)
    transformer = _TwoWayTransformer(
        tokens, _grid(weights, coarse.shape[1]), unused.reshape(1, 1, 1, -1) * HIDDEN
    )
    tokens, pixels = transformer.run(coarse.reshape(1, -1, coarse.shape[3]), decoder / "transformer")

    detail = _upscale(pixels.reshape(*coarse.shape), medium, fine, decoder)
    heads = decoder / "output_hypernetworks_mlps"
    filters = g.concatenate([feed_forward(tokens[:, 2 + n, None], heads / n) for n in range(MASKS)], 1)
    masks = g.matmul(detail.reshape(1, -1, detail.shape[3]), filters, transpose_b=True)
    outputs = {
        "masks": masks.reshape(*detail.shape[:3], MASKS),
        "scores": g.sigmoid(feed_forward(tokens[:, 1], decoder / "iou_prediction_head")),
        "object_score": feed_forward(tokens[:, 0], decoder / "pred_obj_score_head"),
    }
    return g.Graph([coarse, medium, fine, points, roles], outputs)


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

    def __init__(self, tokens: g.Tensor, grid: Array, token_mask: g.Tensor) -> None:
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
