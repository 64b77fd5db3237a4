"""Delegates for TFLite's C library: a plugin's, XNNPACK's, and one of our own that only looks."""

import ctypes
import re
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p

from edgesight.backends.interpreter import XNNPACK_QUANTISED

Report = ctypes.CFUNCTYPE(None, c_char_p)
Prepare = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
GetPlan = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(POINTER(c_int)))
ALLOW_DYNAMIC_TENSORS = 1


class Plugin:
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
        self._library.tflite_plugin_destroy_delegate(c_void_p(self.address))


# With this name and this error, the module can stand for a Python runtime in `load_plugin`.
load_delegate = Plugin


def create_xnnpack(library: ctypes.CDLL, threads: int) -> int | None:
    """Unasked, these releases give it float ops alone. Later ones lay out their options differently."""
    create = getattr(library, "TfLiteXNNPackDelegateCreate", None)
    if create is None or not re.match(rb"2\.1[3-7]\.", library.TfLiteVersion()):
        return None
    create.restype = c_void_p
    return int(create((ctypes.c_uint32 * 32)(threads, XNNPACK_QUANTISED)) or 0)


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
    """Claims nothing, and notes the nodes still to run. The C API can't otherwise say what a plugin took."""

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
