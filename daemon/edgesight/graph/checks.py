"""The error that a faulty graph raises, and the checks of shapes that all ops share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from edgesight.errors import InputError

Shape: TypeAlias = tuple[int, ...]


class GraphError(InputError):
    """The line that raised this would make a graph that can't run."""


def require(condition: object, message: str) -> None:
    """Raise GraphError with `message` unless the condition holds."""
    if not condition:
        raise GraphError(message)


def listing(tensors: Iterable[object]) -> str:
    """The tensors' types and shapes, for an error message."""
    return f"[{', '.join(map(str, tensors))}]"


def fixed_shape(name: str, shape: Sequence[Any]) -> Shape:
    """A shape whose sides are whole numbers. `name` is the op's, for the error."""
    is_whole = all(isinstance(side, int | float | np.number) and float(side).is_integer() for side in shape)
    require(is_whole, f"{name}: every side must be a fixed whole number, as 1 is for a batch: {list(shape)}")
    return tuple(map(int, shape))


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that numpy would broadcast these to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise GraphError(f"{name}: shapes {listed} don't broadcast") from None
