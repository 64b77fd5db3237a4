"""The xnnpack backend where no runtime has XNNPACK: the system's library, with numpy for what it lacks."""

from functools import partial

from edgesight.worker.backends import Session, WorkerSpec
from edgesight.worker.backends.numpy import load_program
from edgesight.worker.backends.numpy_ops import Op, Program
from edgesight.worker.backends.partition import PartitionedSession, variables
from edgesight.worker.backends.xnnpack_api import Library, Runtime, Subgraph, Unsupported
from edgesight.worker.backends.xnnpack_ops import translate


def prepare(spec: WorkerSpec) -> None:
    """Load the library, and see that it runs on this CPU."""
    Library(str(spec.library))


def open_session(spec: WorkerSpec) -> Session:
    """Raises InputError if the model has an op that neither XNNPACK nor numpy runs."""
    library = Library(str(spec.library), spec.threads)
    return PartitionedSession(
        load_program(spec.model), library.name, partial(_accepts, library), partial(_build, library)
    )


def _accepts(library: Library, op: Op) -> bool:
    """Found by building the op alone, since XNNPACK makes some of its checks only then."""
    try:
        _build(library, Program(variables([op]), op.outputs, (op,)))
    except (Unsupported, ArithmeticError, LookupError, TypeError, ValueError):
        return False  # if the op is malformed, the numpy backend says so
    return True


def _build(library: Library, program: Program) -> Runtime:
    subgraph = Subgraph(library, program.inputs, program.outputs)
    for op in program.ops:
        translate(subgraph, op)
    return Runtime(subgraph)
