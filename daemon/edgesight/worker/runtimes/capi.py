"""A native runtime with no Python wheel: TFLite's C library, through ctypes.

The option `plugin` names a delegate plugin to run it with, and `plugin_options` holds that one's, as JSON.
"""

import ctypes
import json
import re
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from edgesight.errors import InputError, Unavailable
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, Session, WorkerSpec
from edgesight.worker.runtimes.interpreter import create_xnnpack, load_plugin

Reporter = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)  # user data, format, va_list
FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result's type, then the arguments'
    "TfLiteVersion": (c_char_p,),
    "TfLiteModelCreateFromFile": (c_void_p, c_char_p),
    "TfLiteInterpreterOptionsCreate": (c_void_p,),
    "TfLiteInterpreterOptionsSetNumThreads": (None, c_void_p, c_int),
    "TfLiteInterpreterOptionsSetErrorReporter": (None, c_void_p, Reporter, c_void_p),
    "TfLiteInterpreterOptionsAddDelegate": (None, c_void_p, c_void_p),
    "TfLiteInterpreterCreate": (c_void_p, c_void_p, c_void_p),
    "TfLiteInterpreterDelete": (None, c_void_p),
    "TfLiteInterpreterAllocateTensors": (c_int, c_void_p),
    "TfLiteInterpreterInvoke": (c_int, c_void_p),
    "TfLiteInterpreterGetInputTensor": (c_void_p, c_void_p, c_int),
    "TfLiteInterpreterGetOutputTensorCount": (c_int, c_void_p),
    "TfLiteInterpreterGetOutputTensor": (c_void_p, c_void_p, c_int),
    "TfLiteTensorType": (c_int, c_void_p),
    "TfLiteTensorNumDims": (c_int, c_void_p),
    "TfLiteTensorDim": (c_int, c_void_p, c_int),
    "TfLiteTensorCopyFromBuffer": (c_int, c_void_p, c_void_p, c_size_t),
    "TfLiteTensorCopyToBuffer": (c_int, c_void_p, c_void_p, c_size_t),
}
DTYPES = {1: "float32", 2: "int32", 3: "uint8", 4: "int64", 6: "bool", 7: "int16", 9: "int8", 10: "float16"}
MESSAGE_BYTES = 512

Report = ctypes.CFUNCTYPE(None, c_char_p)
Prepare = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
GetPlan = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(POINTER(c_int)))
ALLOW_DYNAMIC_TENSORS = 1


class Plugin:
    """A delegate from a plugin library."""

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        self.path = path
        self._library = ctypes.CDLL(path)
        said: list[bytes] = []
        self._report = Report(said.append)
        texts = c_char_p * len(options)
        keys, values = texts(*map(str.encode, options)), texts(*map(str.encode, options.values()))
        create = self._library.tflite_plugin_create_delegate
        create.restype = c_void_p
        self.address = create(keys, values, c_size_t(len(options)), self._report)
        if not self.address:
            raise ValueError(f"no delegate\n{b' '.join(said).decode(errors='replace')}")

    def close(self) -> None:
        """Destroy the delegate."""
        self._library.tflite_plugin_destroy_delegate(c_void_p(self.address))


def open_session(spec: WorkerSpec) -> Session:
    """Load a model on the C library at `spec.library`, with a plugin if the options name one."""
    assert spec.library is not None
    library, path = _load_library(spec.library), spec.options.get("plugin")
    plugin = load_plugin(path, json.loads(spec.options["plugin_options"]), Plugin) if path else None
    return CSession(spec, library, plugin)


class CSession:
    """An interpreter of the C library."""

    def __init__(self, spec: WorkerSpec, library: ctypes.CDLL, plugin: Plugin | None) -> None:
        self._c = library
        self._plugin = plugin
        self._said: list[str] = []
        self._reporter = Reporter(self._note)
        self._before, self._after = PlanReader(), PlanReader()
        self._interpreter = self._create(spec)
        self._check(self._interpreter and not library.TfLiteInterpreterAllocateTensors(self._interpreter))
        ops = self._before.nodes
        runtime = f"libtensorflowlite_c {library.TfLiteVersion().decode()}"
        claimed, device = (ops - self._after.nodes, Path(plugin.path).name) if plugin else (ops, "cpu")
        self.placement = Placement(runtime, len(claimed), len(ops), device)

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        c, interpreter = self._c, self._interpreter
        self._said.clear()
        for position, given in enumerate(map(np.ascontiguousarray, inputs)):
            tensor = c.TfLiteInterpreterGetInputTensor(interpreter, position)
            self._check(not c.TfLiteTensorCopyFromBuffer(tensor, given.ctypes.data, given.nbytes))
        self._check(not c.TfLiteInterpreterInvoke(interpreter))
        return [self._output(n) for n in range(c.TfLiteInterpreterGetOutputTensorCount(interpreter))]

    def close(self) -> None:
        self._c.TfLiteInterpreterDelete(self._interpreter)
        if self._plugin:
            self._plugin.close()

    def _create(self, spec: WorkerSpec) -> int | None:
        c = self._c
        if not (model := c.TfLiteModelCreateFromFile(bytes(Path(spec.model)))):
            raise InputError("the C library can't read the model file")
        options = c.TfLiteInterpreterOptionsCreate()
        c.TfLiteInterpreterOptionsSetNumThreads(options, spec.threads)
        c.TfLiteInterpreterOptionsSetErrorReporter(options, self._reporter, None)
        plugin = self._plugin.address if self._plugin else None
        # Unasked, these releases give XNNPACK float ops alone. Later ones lay out its options differently.
        xnnpack = create_xnnpack(c, spec.threads) if re.match(rb"2\.1[3-7]\.", c.TfLiteVersion()) else None
        for delegate in filter(None, (self._before.address, plugin, self._after.address, xnnpack)):
            c.TfLiteInterpreterOptionsAddDelegate(options, delegate)
        return int(c.TfLiteInterpreterCreate(model, options) or 0)

    def _output(self, position: int) -> Array:
        c = self._c
        tensor = c.TfLiteInterpreterGetOutputTensor(self._interpreter, position)
        shape = [c.TfLiteTensorDim(tensor, axis) for axis in range(c.TfLiteTensorNumDims(tensor))]
        output = np.empty(shape, DTYPES[c.TfLiteTensorType(tensor)])
        self._check(not c.TfLiteTensorCopyToBuffer(tensor, output.ctypes.data, output.nbytes))
        return output

    def _check(self, succeeded: object) -> None:
        if not succeeded:
            reason = " ".join(" ".join(self._said[:2]).split()) or "the C library failed and gave no reason"
            raise Unavailable(reason) if self._plugin else InputError(reason)

    def _note(self, _data: None, template: bytes, arguments: int) -> None:
        text = ctypes.create_string_buffer(MESSAGE_BYTES)
        ctypes.CDLL(None).vsnprintf(text, c_size_t(MESSAGE_BYTES), template, c_void_p(arguments))
        self._said.append(text.value.decode(errors="replace"))


def _load_library(path: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # some plugins expect its symbols to be there
    except OSError as error:
        raise Unavailable(f"the C library doesn't load: {error}") from None
    for name, (result, *arguments) in FUNCTIONS.items():
        if (function := getattr(library, name, None)) is None:
            raise Unavailable(f"{path} is not TFLite's C library: it lacks {name}")
        function.restype, function.argtypes = result, arguments
    return library


class _Context(ctypes.Structure):
    _fields_ = (("tensor_count", c_size_t), ("get_plan", GetPlan))


class _Delegate(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", Prepare),
        ("buffer_functions", c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("builder", c_void_p),
    )


class PlanReader:
    """A delegate that only notes the nodes still to run: the C API can't say what a plugin took."""

    def __init__(self) -> None:
        self.nodes: set[int] = set()
        self._delegate = _Delegate(prepare=Prepare(self._read), flags=ALLOW_DYNAMIC_TENSORS)
        self.address = ctypes.addressof(self._delegate)

    def _read(self, context: int, _delegate: int) -> int:
        plan = POINTER(c_int)()  # its length, then the nodes
        is_main_graph = not self.nodes
        if is_main_graph and _Context.from_address(context).get_plan(context, ctypes.byref(plan)) == 0:
            self.nodes = set(plan[1 : 1 + plan[0]])
        return 0
