"""The interpreter of LiteRT or tflite-runtime, with XNNPACK, its plain kernels or a delegate plugin.

Every use of those packages' private attributes is here. They have no public way to list a loaded model's
ops, or to add a delegate that isn't a plugin.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import mmap
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from edgesight.errors import InputError, Unavailable
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, Session, WorkerSpec

RUNTIMES = ("ai_edge_litert", "tflite_runtime")  # the first that is installed is used
NO_RUNTIME = "neither ai-edge-litert nor tflite-runtime is installed"
PLAIN_KERNELS = {"kernels": "builtin"}  # the options that decline XNNPACK
XNNPACK_FACTORY = "TfLiteXNNPackDelegateCreate"
XNNPACK_QUANTISED = 3  # its flags for signed and unsigned 8-bit ops

ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")


def load_runtime() -> ModuleType:
    """The installed runtime's `interpreter` module. Raises Unavailable."""
    package = next((name for name in RUNTIMES if importlib.util.find_spec(name)), None)
    if package is None:
        raise Unavailable(NO_RUNTIME)
    try:
        return importlib.import_module(f"{package}.interpreter")
    except (ImportError, OSError) as error:
        raise Unavailable(f"{package} can't be imported: {error}") from None


def describe_runtime(runtime: ModuleType) -> str:
    """Its package and version, such as "ai-edge-litert 2.4.1"."""
    package = sys.modules[runtime.__name__.partition(".")[0]]
    return f"{package.__name__.replace('_', '-')} {getattr(package, '__version__', '')}".strip()


def has_xnnpack(runtime: ModuleType) -> bool:
    """Whether a runtime has XNNPACK, which some builds of tflite-runtime lack."""
    return runtime.__name__.startswith("ai_edge_litert") or _library_with_xnnpack(runtime) is not None


@functools.cache
def may_have_xnnpack() -> bool:
    """False if the installed runtime surely lacks it. For the daemon, which must not import a runtime."""
    spec = next(filter(None, map(importlib.util.find_spec, RUNTIMES)), None)
    if spec is None or spec.name != "tflite_runtime":
        return spec is not None
    try:
        library = _native_module(Path(spec.origin or "").parent)
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(f"\0{XNNPACK_FACTORY}\0".encode()) >= 0
    except (OSError, ValueError):
        return True  # a worker will say what is wrong with it


class InterpreterSession:
    """The ops that `delegates` leave go to XNNPACK, unless it is declined, and the rest to plain kernels."""

    def __init__(
        self,
        spec: WorkerSpec,
        delegates: Sequence[Any] = (),
        device: str = "cpu",
        runtime: ModuleType | None = None,
        *,
        xnnpack: bool = True,
    ) -> None:
        runtime = runtime or load_runtime()
        options = {"num_threads": spec.threads, "experimental_delegates": list(delegates)}
        if not xnnpack:
            declined = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            options["experimental_op_resolver_type"] = declined
        try:
            interpreter = runtime.Interpreter(model_path=spec.model, **options)
            claimed, total = _count_ops(interpreter)
            if xnnpack:
                _give_quantised_ops_to_xnnpack(runtime, interpreter, spec.threads)
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise _explain(error, delegated=bool(delegates)) from None
        if not delegates:
            claimed = _count_ops(interpreter)[0] if xnnpack else total
        self.placement = Placement(describe_runtime(runtime), claimed, total, device)
        self._interpreter = interpreter
        self._inputs = [tensor["index"] for tensor in interpreter.get_input_details()]
        self._outputs = [tensor["index"] for tensor in interpreter.get_output_details()]
        self._delegated = bool(delegates)
        self._resized = _SizedRunner(interpreter) if spec.is_resized else None

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            if self._resized:
                return self._resized.run(inputs[0])
            for position, index in enumerate(self._inputs):
                self._interpreter.set_tensor(index, inputs[position])
            self._interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise _explain(error, delegated=self._delegated) from None
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def close(self) -> None:
        del self._interpreter, self._resized  # its delegates go with it, and let go of their devices


class _SizedRunner:
    """Runs a model that was rewritten for several sizes: by that size's signature, or else by its first.

    An interpreter refuses a plain `invoke` while it has runners, so the model's own size goes this way too.
    """

    def __init__(self, interpreter: Any) -> None:
        runners = map(interpreter.get_signature_runner, interpreter.get_signature_list())
        self._runners = {
            tuple(end["shape"]): one for one in runners for end in one.get_input_details().values()
        }
        self._first = self._runners[tuple(interpreter.get_input_details()[0]["shape"])]
        (self._input_name,) = self._first.get_input_details()
        names = {tensor["index"]: name for name, tensor in self._first.get_output_details().items()}
        self._output_names = [names[tensor["index"]] for tensor in interpreter.get_output_details()]

    def run(self, tensor: Array) -> list[Array]:
        outputs = self._runners.get(tensor.shape, self._first)(**{self._input_name: tensor})
        return [outputs[name] for name in self._output_names]


def _explain(error: Exception, *, delegated: bool) -> Exception:
    text = " ".join(str(error).split()) or "the runtime refused the model and gave no reason"
    if custom := re.search(r"unresolved custom op: ([^\s.]+)", text):
        text = f"it needs the custom op {custom[1]}, which the runtime doesn't have"
    elif first := re.match(r".*?Tensor \d+ [^.]*\.(?=.*Tensor \d+ )", text):
        text = f"{first[0]} Other tensors fail too."  # it repeats the fault for each tensor that has it
    return Unavailable(text) if delegated else InputError(text)


def _count_ops(interpreter: Any) -> tuple[int, int]:
    """How many of the model's ops delegates have claimed so far, and how many it has.

    Claimed ops stay in the list, which gains an entry for each claimed part of the graph.
    """
    native = interpreter._interpreter
    nodes = range(native.NumNodes())
    parts = [node for node in nodes if native.NodeName(node) == "DELEGATE"]
    makers = {tensor: node for node in nodes if node not in parts for tensor in native.NodeOutputs(node)}
    claimed = set()
    for part in parts:
        given, wanted = set(native.NodeInputs(part)), list(native.NodeOutputs(part))
        while wanted:
            tensor = wanted.pop()
            if tensor not in given and tensor in makers and makers[tensor] not in claimed:
                claimed.add(makers[tensor])
                wanted.extend(native.NodeInputs(makers[tensor]))
    return len(claimed), len(nodes) - len(parts)


def _give_quantised_ops_to_xnnpack(runtime: ModuleType, interpreter: Any, threads: int) -> None:
    """Do as LiteRT does itself. tflite-runtime hands over only float ops, which is many times slower."""
    if (library := _library_with_xnnpack(runtime)) and (delegate := create_xnnpack(library, threads)):
        interpreter._interpreter.ModifyGraphWithDelegate(delegate)


def _library_with_xnnpack(runtime: ModuleType) -> ctypes.CDLL | None:
    if not re.match(r"tflite-runtime 2\.1[3-9]", describe_runtime(runtime)):
        return None  # the layout of XNNPACK's options is known for these alone
    library = ctypes.CDLL(str(_native_module(Path(runtime.__file__ or "").parent)))
    return library if hasattr(library, XNNPACK_FACTORY) else None


def _native_module(package_folder: Path) -> Path:
    """The file of tflite-runtime's extension module. Raises ValueError unless there is just one."""
    (library,) = package_folder.glob("_pywrap_tensorflow_interpreter_wrapper*.so")
    return library


def create_xnnpack(library: ctypes.CDLL, threads: int) -> int | None:
    """The address of a new XNNPACK delegate that takes quantised ops too. None if the library has none."""
    if (create := getattr(library, XNNPACK_FACTORY, None)) is None:
        return None
    create.restype = ctypes.c_void_p
    address: int | None = create((ctypes.c_uint32 * 32)(threads, XNNPACK_QUANTISED))
    return address


def prepare(spec: WorkerSpec) -> None:
    """Import the runtime."""
    runtime = load_runtime()
    if not (spec.library or spec.options == PLAIN_KERNELS) and not has_xnnpack(runtime):
        raise Unavailable(f"this build of {describe_runtime(runtime)} has no XNNPACK")


def open_session(spec: WorkerSpec) -> Session:
    """Load a model on a delegate plugin, on XNNPACK, or on the runtime's plain kernels alone."""
    if spec.library is None:
        return InterpreterSession(spec, xnnpack=spec.options != PLAIN_KERNELS)
    delegate = load_plugin(spec.library, spec.options, load_runtime().load_delegate)
    return InterpreterSession(spec, [delegate], device=Path(spec.library).name)


def load_plugin(library: str, options: Mapping[str, str], load_delegate: Callable[..., Any]) -> Any:
    """A plugin's delegate, made by a runtime's `load_delegate`, or an error that says why there is none."""
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise Unavailable(f"can't load {library}: {str(error).removeprefix(f'{library}: ')}") from None
    for name in ENTRY_POINTS:
        if not hasattr(loaded, name):
            raise Unavailable(f"{library} is not a delegate plugin: it lacks {name}")
    try:
        return load_delegate(library, dict(options))
    except ValueError as error:
        reason = " ".join(str(error).partition("\n")[2].split()) or "it gave no reason; is its device there?"
        raise Unavailable(f"{library} returned no delegate (NULL): {reason}") from None
