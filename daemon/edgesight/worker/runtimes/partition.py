"""Dividing a program between a native library and the numpy runtime, and running the parts in turn."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement
from edgesight.worker.runtimes.numpy import NumpySession
from edgesight.worker.runtimes.numpy_ops import Op, Program, Tensor


class Runner(Protocol):
    """Runs one part."""

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Tensors as the model stores them, in the part's order."""


@dataclass(frozen=True)
class Part:
    """Ops that run together, in the library or else in numpy."""

    program: Program
    native: bool


class PartitionedSession:
    """Gives a library the ops that `choose` picks, and numpy the rest. `build` loads a part into it."""

    def __init__(
        self,
        program: Program,
        runtime: str,
        choose: Callable[[Sequence[Op]], Container[Op]],
        build: Callable[[Program], Runner],
    ) -> None:
        self._program = fold_constants(program)
        parts = partition(self._program, choose(self._program.ops))
        self._steps = [
            (part.program, (build if part.native else NumpySession)(part.program)) for part in parts
        ]
        in_numpy = sum(len(part.program.ops) for part in parts if not part.native)
        self.placement = Placement(runtime, len(program.ops) - in_numpy, len(program.ops))

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        values = dict(zip(self._program.inputs, inputs, strict=True))
        for part, runner in self._steps:
            made = runner.invoke([values[tensor] for tensor in part.inputs])
            values.update(zip(part.outputs, made, strict=True))
        return [values[each] if each.constant is None else each.constant for each in self._program.outputs]


def fold_constants(program: Program) -> Program:
    """Run once the ops that read only constants, such as those that widen float16 weights."""
    folded: dict[Tensor, Tensor] = {}
    ops = []
    for original in program.ops:
        op = replace(original, inputs=tuple(each and folded.get(each, each) for each in original.inputs))
        if variables([op]):
            ops.append(op)
            continue
        made = NumpySession(Program((), op.outputs, (op,))).invoke([])
        for tensor, value in zip(op.outputs, made, strict=True):
            folded[tensor] = replace(tensor, shape=value.shape, constant=value)
    return Program(program.inputs, tuple(folded.get(each, each) for each in program.outputs), tuple(ops))


def partition(program: Program, native: Container[Op]) -> list[Part]:
    """Parts in running order. Each op joins the earliest part of its kind that its inputs allow."""
    groups: defaultdict[int, list[Op]] = defaultdict(list)  # the even ones are native
    made_in: dict[Tensor, int] = {}
    read_in: defaultdict[Tensor, set[int]] = defaultdict(set)
    for op in program.ops:
        operands = variables([op])
        number = max((made_in.get(tensor, 0) for tensor in operands), default=0)
        if (number % 2 == 0) != (op in native):
            number += 1
        groups[number].append(op)
        made_in |= dict.fromkeys(op.outputs, number)
        for tensor in operands:
            read_in[tensor].add(number)

    parts = []
    for number, ops in sorted(groups.items()):
        inputs = tuple(tensor for tensor in variables(ops) if made_in.get(tensor) != number)
        made = (tensor for op in ops for tensor in op.outputs)
        outputs = tuple(tensor for tensor in made if read_in[tensor] != {number} or tensor in program.outputs)
        parts.append(Part(Program(inputs, outputs, tuple(ops)), native=number % 2 == 0))
    return parts


def variables(ops: Iterable[Op]) -> tuple[Tensor, ...]:
    """The tensors that these ops read, once each, without the constants."""
    return tuple(dict.fromkeys(each for op in ops for each in op.inputs if each and each.constant is None))
