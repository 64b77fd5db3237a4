"""The system's XNNPACK library, with numpy for what it lacks: for boards whose interpreter has none."""

import ctypes
import os
import signal
from collections.abc import Sequence
from functools import partial

import numpy as np

from edgesight.worker.runtimes import Session, WorkerSpec
from edgesight.worker.runtimes.numpy import load_program
from edgesight.worker.runtimes.numpy_ops import Op, Program
from edgesight.worker.runtimes.partition import PartitionedSession, variables
from edgesight.worker.runtimes.xnnpack_api import Library, Runtime, Subgraph, Unsupported
from edgesight.worker.runtimes.xnnpack_ops import translate

PR_SET_PDEATHSIG = 1


def prepare(spec: WorkerSpec) -> None:
    """Load the library, and see that it runs on this CPU."""
    Library(str(spec.library))


def open_session(spec: WorkerSpec) -> Session:
    """Load a model. Raises InputError if it has an op that neither XNNPACK nor numpy runs."""
    unthreaded, library = Library(str(spec.library)), Library(str(spec.library), spec.threads)
    choose, build = partial(_working_ops, unthreaded), partial(_build, library)
    return PartitionedSession(load_program(spec.model), library.name, choose, build)


def _working_ops(library: Library, ops: Sequence[Op]) -> set[Op]:
    """The ops that the library can run, found by trying each alone in a child process.

    Where it has no kernel for this CPU it may crash and not refuse: for floats on RISC-V without vectors, and
    for some depthwise convolutions on ARM without NEON.
    """
    verdicts = b""
    while len(verdicts) < len(ops):
        # After a crash, the op that has no verdict is the one that caused it.
        verdicts += _try_in_child(library, ops[len(verdicts) :]) + bytes([False])
    return {op for op, works in zip(ops, verdicts, strict=False) if works}


def _try_in_child(library: Library, ops: Sequence[Op]) -> bytes:
    """A byte for each op, until the child ends."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            for op in ops:
                os.write(writer, bytes([_runs(library, op)]))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        verdicts = pipe.read()
    os.waitpid(child, 0)
    return verdicts


def _runs(library: Library, op: Op) -> bool:
    inputs = variables([op])
    try:
        runtime = _build(library, Program(inputs, op.outputs, (op,)))
        runtime.invoke([np.zeros(tensor.shape, tensor.dtype) for tensor in inputs])
    except (Unsupported, ArithmeticError, LookupError, TypeError, ValueError):
        return False  # if the op is malformed, the numpy runtime says so
    return True


def _build(library: Library, program: Program) -> Runtime:
    subgraph = Subgraph(library, program.inputs, program.outputs)
    for op in program.ops:
        translate(subgraph, op)
    return Runtime(subgraph)
