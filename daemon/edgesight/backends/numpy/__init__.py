"""The CPU, through numpy alone, for boards that no runtime supports.

Kernels see real numbers, as float32, so that a convolution is a matrix product for BLAS and one kernel
serves float and quantised models alike. Each result is rounded as its tensor would have stored it.
"""

from collections.abc import Sequence

import numpy as np

from edgesight.backends.numpy import arithmetic, detection, images, shapes
from edgesight.backends.numpy.loading import load_program
from edgesight.backends.numpy.program import Op, Program, Tensor
from edgesight.backends.session import Launch, Placement, Session
from edgesight.errors import InputError
from edgesight.tensors import Array

KERNELS = arithmetic.KERNELS | detection.KERNELS | images.KERNELS | shapes.KERNELS


def open_session(launch: Launch) -> Session:
    return NumpySession(load_program(launch.model))


class NumpySession:
    def __init__(self, program: Program) -> None:
        if missing := sorted({op.name for op in program.ops} - KERNELS.keys()):
            raise InputError(f"the numpy backend lacks the op {', '.join(missing)}")
        self.placement = Placement(f"numpy {np.__version__}", len(program.ops), len(program.ops))
        self._program = program
        self._last_reader = {tensor: op for op in program.ops for tensor in op.inputs}

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        program = self._program
        values = {tensor: tensor.real(given) for tensor, given in zip(program.inputs, inputs, strict=True)}
        with np.errstate(all="ignore"):  # as in any runtime, an overflow is infinity and no more
            for op in program.ops:
                self._run(op, values)
            return [tensor.stored(_read(tensor, values)) for tensor in program.outputs]

    def _run(self, op: Op, values: dict[Tensor, Array]) -> None:
        try:
            operands = [_read(tensor, values) if tensor else None for tensor in op.inputs]
            made = KERNELS[op.name](op, *operands)
            for tensor, value in zip(op.outputs, made if isinstance(made, list) else [made], strict=True):
                values[tensor] = tensor.settle(_own(np.asarray(value), operands), op.options.bounds)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the numpy backend can't run its {op.name} op: {error}") from None
        for spent in filter(None, op.inputs):
            if self._last_reader[spent] is op and spent not in self._program.outputs:
                values.pop(spent, None)


def _read(tensor: Tensor, values: dict[Tensor, Array]) -> Array:
    """Weights stay in the mapped file, and are made real for one op at a time: a quarter of the memory."""
    return values[tensor] if tensor.constant is None else tensor.real(tensor.constant)


def _own(value: Array, operands: Sequence[Array | None]) -> Array:
    borrowed = any(np.may_share_memory(value, operand) for operand in operands if operand is not None)
    return value.copy() if borrowed else value
