"""Matrix products, and the layers of a transformer."""

from edgesight.graph.ops.elementwise import rsqrt
from edgesight.graph.ops.images import bias_for
from edgesight.graph.ops.nodes import apply, broadcast, typed
from edgesight.graph.ops.reductions import reduce_mean, softmax
from edgesight.graph.tensor import Operand, Tensor, require


def fully_connected(x: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """Acts on the last axis. `weight` is outputs x inputs, as in PyTorch."""
    name = "fully_connected"
    x, weight = typed(name, x), typed(name, weight, rank=2)
    require(x.shape[-1:] == weight.shape[1:], f"{name}: weight {weight} and {x} differ in their last axis")
    inputs = [x, weight, bias_for(name, bias, weight.shape[0])]
    shape = (*x.shape[:-1], weight.shape[0])
    return apply("FULLY_CONNECTED", inputs, shape, "FullyConnectedOptions", keepNumDims=True)


def matmul(a: Operand, b: Operand, *, transpose_b: bool = False) -> Tensor:
    """Multiplies over the last two axes, and broadcasts over the others."""
    a, b = typed("matmul", a), typed("matmul", b)
    require(2 <= a.rank <= 5 and 2 <= b.rank <= 5, f"matmul takes 2 to 5 axes, not {a} and {b}")
    inner, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    require(a.shape[-1] == inner, f"matmul: {a} has {a.shape[-1]} columns, but {b} has {inner} rows")
    shape = (*broadcast("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)
    return apply("BATCH_MATMUL", [a, b], shape, "BatchMatMulOptions", adjY=transpose_b)


def rms_norm(x: Operand, weight: Operand | None = None, *, epsilon: float = 1e-6) -> Tensor:
    """Over the last axis."""
    x = typed("rms_norm", x)
    normalised = x * rsqrt(reduce_mean(x * x, -1, keepdims=True) + epsilon)
    return normalised if weight is None else normalised * weight


def layer_norm(
    x: Operand, weight: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """Over the last axis."""
    x = typed("layer_norm", x)
    normalised = rms_norm(x - reduce_mean(x, -1, keepdims=True), weight, epsilon=epsilon)
    return normalised if bias is None else normalised + bias


def attention(
    query: Operand, key: Operand, value: Operand, *, heads: int = 1, mask: Operand | None = None
) -> Tensor:
    """Scaled dot-product attention over batch x tokens x channels. `mask` is added to the scores."""
    query, key, value = (_by_head(typed("attention", x, rank=3), heads) for x in (query, key, value))
    scores = matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
    mixed = softmax(scores if mask is None else scores + mask) @ value
    return mixed.transpose(0, 2, 1, 3).reshape(mixed.shape[0], mixed.shape[2], -1)


def _by_head(x: Tensor, heads: int) -> Tensor:
    require(
        heads > 0 and x.shape[2] % heads == 0, f"attention: {heads} heads can't share the channels of {x}"
    )
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
