"""PyTorch's modules, as the encoder and the decoder both use them."""

from collections.abc import Callable

from edgesight import graph as g


def linear(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    return g.fully_connected(x, weights["weight"], weights["bias"])


def norm(x: g.Tensor, weights: g.Weights, epsilon: float = 1e-6) -> g.Tensor:
    return g.layer_norm(x, weights["weight"], weights["bias"], epsilon=epsilon)


def feed_forward(
    x: g.Tensor, weights: g.Weights, activate: Callable[[g.Tensor], g.Tensor] = g.relu
) -> g.Tensor:
    x = activate(linear(x, weights / "proj_in"))
    if "layers.0.weight" in weights:
        x = activate(linear(x, weights / "layers.0"))
    return linear(x, weights / "proj_out")
