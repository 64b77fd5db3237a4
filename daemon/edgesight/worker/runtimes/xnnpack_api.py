"""XNNPACK's subgraph API, through ctypes, as `xnnpack.h` of Debian 13's libxnnpack-dev declares it.

Enumerations and signatures differ between XNNPACK's versions, so no other soname is accepted.
"""

import ctypes
import math
import mmap
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_float, c_int, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from edgesight.boards.builds import XNNPACK_SONAME, why_unknown_xnnpack
from edgesight.errors import InputError, Unavailable
from edgesight.values.tensors import ALIGNMENT, Array
from edgesight.worker.runtimes.numpy_ops import Tensor

EXTRA_BYTES = 16  # kernels may read this far past the end of a tensor
MAX_RANK = 6
NO_VALUE = 2**32 - 1
EXTERNAL_INPUT, EXTERNAL_OUTPUT = 1, 2
YIELD_WORKERS = 0x10  # else a pool's threads spin after each inference
FP32 = 1
QUANTISED_TYPES = {"int8": 3, "uint8": 4, "int32": 5}
CHANNELWISE_TYPES = {"int8": 6, "int32": 7}
STATUSES = ("success", "uninitialized", "invalid parameter", "invalid state", "unsupported parameter",
            "unsupported hardware", "out of memory")  # fmt: skip


class _ExternalValue(ctypes.Structure):
    _fields_ = (("id", c_uint32), ("data", c_void_p))


_Sizes = POINTER(c_size_t)
_Handle = POINTER(c_void_p)
_Bounds = (c_float, c_float)
_ValueEnd = (_Sizes, c_void_p, c_uint32, c_uint32, POINTER(c_uint32))  # shape, data, external id, flags, id

# A node's own arguments, and how many values it joins. A subgraph comes before these, and flags after.
NODES: dict[str, tuple[tuple[Any, ...], int]] = {
    "average_pooling_2d": ((*[c_uint32] * 8, *_Bounds), 2),
    "batch_matrix_multiply": ((), 3),
    "binary": ((c_int, POINTER(ctypes.c_double)), 3),
    **{f"concatenate{count}": ((c_int32,), count + 1) for count in (2, 3, 4, 5)},
    "convolution_2d": ((*[c_uint32] * 11, c_size_t, c_size_t, *_Bounds), 4),
    "deconvolution_2d": ((*[c_uint32] * 13, c_size_t, c_size_t, *_Bounds), 4),
    "depthwise_convolution_2d": ((*[c_uint32] * 11, c_size_t, *_Bounds), 4),
    "fully_connected": (_Bounds, 4),
    "max_pooling_2d": ((*[c_uint32] * 10, *_Bounds), 2),
    "softmax": ((), 2),
    "static_constant_pad": ((_Sizes, _Sizes, c_float), 2),
    "static_reduce": ((c_int, c_size_t, _Sizes), 2),
    "static_reshape": ((c_size_t, _Sizes), 2),
    "static_resize_bilinear_2d": ((c_size_t, c_size_t), 2),
    "static_slice": ((c_size_t, _Sizes, _Sizes), 2),
    "static_transpose": ((c_size_t, _Sizes), 2),
    "unary": ((c_int, POINTER(c_float)), 2),
}
# The arguments of each function, after "xnn_". All of them return a status.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "initialize": (c_void_p,),
    "create_subgraph": (c_uint32, c_uint32, _Handle),
    "delete_subgraph": (c_void_p,),
    "define_tensor_value": (c_void_p, c_int, c_size_t, *_ValueEnd),
    "define_quantized_tensor_value": (c_void_p, c_int, c_int32, c_float, c_size_t, *_ValueEnd),
    "define_channelwise_quantized_tensor_value": (c_void_p, c_int, c_void_p, c_size_t, c_size_t, *_ValueEnd),
    **{f"define_{name}": (c_void_p, *own, *[c_uint32] * (ids + 1)) for name, (own, ids) in NODES.items()},
    "create_runtime_v2": (c_void_p, c_void_p, c_uint32, _Handle),
    "reshape_runtime": (c_void_p,),
    "get_external_value_shape": (c_void_p, c_uint32, _Sizes, _Sizes),
    "setup_runtime_v2": (c_void_p, c_size_t, POINTER(_ExternalValue)),
    "invoke_runtime": (c_void_p,),
    "delete_runtime": (c_void_p,),
}


class Unsupported(Unavailable):
    """XNNPACK refuses something, or would not compute what the model asks for."""


class Library:
    """The loaded library, and the threads that it computes on."""

    name = XNNPACK_SONAME.replace(".so.", " ")

    def __init__(self, path: str, threads: int = 1) -> None:
        if reason := why_unknown_xnnpack(Path(path)):
            raise Unavailable(reason)
        try:
            library = ctypes.CDLL(path)
            self._functions = {name: getattr(library, f"xnn_{name}") for name in FUNCTIONS}
            create_pool = library.pthreadpool_create
        except (OSError, AttributeError) as error:
            raise Unavailable(f"can't load {path}: {str(error).removeprefix(f'{path}: ')}") from None
        for name, function in self._functions.items():
            function.argtypes = FUNCTIONS[name]
        self.call("initialize", None)
        create_pool.restype, create_pool.argtypes = c_void_p, (c_size_t,)
        self.pool = create_pool(threads) if threads > 1 else None

    def call(self, name: str, *arguments: Any) -> None:
        """Call one of FUNCTIONS. Raises Unsupported unless it succeeds."""
        if status := self._functions[name](*arguments):
            raise Unsupported(f"xnn_{name} failed: {dict(enumerate(STATUSES)).get(status, status)}")


class Subgraph:
    """A graph that is being described. A tensor becomes a value when a node first names it."""

    def __init__(self, library: Library, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.library, self.inputs, self.outputs = library, inputs, outputs
        self.ids: dict[Tensor, int] = {}
        self.constants: list[Array] = []  # XNNPACK keeps only their addresses
        self.handle = c_void_p()
        self._external_ids = {tensor: number for number, tensor in enumerate((*inputs, *outputs))}
        library.call("create_subgraph", len(self._external_ids), 0, byref(self.handle))
        weakref.finalize(self, library.call, "delete_subgraph", self.handle)

    def add(self, node: str, *arguments: Any, flags: int = 0) -> None:
        """Add one of NODES. Tensors stand for their ids, and lists for arrays."""
        own, _ = NODES[node]
        given = [
            (kind._type_ * len(each))(*each) if isinstance(each, list) else each
            for kind, each in zip(own, arguments, strict=False)
        ]
        ids = [NO_VALUE if tensor is None else self._id(tensor) for tensor in arguments[len(own) :]]
        self.library.call(f"define_{node}", self.handle, *given, *ids, flags)

    def _id(self, tensor: Tensor) -> int:
        if tensor not in self.ids:
            self.ids[tensor] = self._define(tensor)
        return self.ids[tensor]

    def _define(self, tensor: Tensor) -> int:
        rank, kind, scale = len(tensor.shape), tensor.dtype.name, tensor.scale
        if rank > MAX_RANK or min(tensor.shape, default=1) < 1:
            raise Unsupported(f"a tensor has the shape {tensor.shape}")
        head: tuple[Any, ...]
        if kind == "float32":
            function, head = "tensor", (FP32, rank)
        elif scale is not None and scale.ndim == 0 and kind in QUANTISED_TYPES:
            function = "quantized_tensor"
            head = QUANTISED_TYPES[kind], int(tensor.zero_point), float(scale), rank
        elif scale is not None and tensor.constant is not None and kind in CHANNELWISE_TYPES:
            function = "channelwise_quantized_tensor"
            head = CHANNELWISE_TYPES[kind], self._keep(scale), rank, rank - scale.ndim
        else:
            raise Unsupported(f"a tensor holds {kind}")
        data = None if tensor.constant is None else self._keep(tensor.constant)
        flags = EXTERNAL_INPUT if tensor in self.inputs else 0
        flags |= EXTERNAL_OUTPUT if tensor in self.outputs else 0
        number = c_uint32()
        tail = (c_size_t * rank)(*tensor.shape), data, self._external_ids.get(tensor, NO_VALUE), flags
        self.library.call(f"define_{function}_value", self.handle, *head, *tail, byref(number))
        return number.value

    def _keep(self, values: Array) -> int:
        """The address of some weights, which are copied only if reading past their end would leave a page."""
        to_end_of_page = -(values.ctypes.data + values.nbytes) % mmap.PAGESIZE
        if to_end_of_page < EXTRA_BYTES or not (values.flags.aligned and values.flags.c_contiguous):
            original, values = values, _padded(values.shape, values.dtype)
            values[...] = original
        self.constants.append(values)
        return int(values.ctypes.data)


class Runtime:
    """A subgraph that is ready to run. Raises Unsupported if it would give other shapes than it declares."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._library = library = subgraph.library
        self._constants = subgraph.constants
        self._handle = handle = c_void_p()
        library.call("create_runtime_v2", subgraph.handle, library.pool, YIELD_WORKERS, byref(handle))
        weakref.finalize(self, library.call, "delete_runtime", handle)
        library.call("reshape_runtime", handle)
        for tensor in subgraph.outputs:
            rank, shape = c_size_t(), (c_size_t * MAX_RANK)()
            library.call("get_external_value_shape", handle, subgraph.ids[tensor], byref(rank), shape)
            if tuple(shape[: rank.value]) != tensor.shape:
                raise Unsupported(f"it gives the shape {shape[: rank.value]}, not {list(tensor.shape)}")

        # An input that no node names, such as the shape given to a reshape, has no value.
        ends = [tensor for tensor in (*subgraph.inputs, *subgraph.outputs) if tensor in subgraph.ids]
        buffers = {tensor: _padded(tensor.shape, tensor.dtype) for tensor in ends}
        values = [_ExternalValue(subgraph.ids[each], buffers[each].ctypes.data) for each in ends]
        library.call("setup_runtime_v2", handle, len(values), (_ExternalValue * len(values))(*values))
        self._inputs = [buffers.get(tensor) for tensor in subgraph.inputs]
        self._outputs = [buffers[tensor] for tensor in subgraph.outputs]

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Run once. The outputs are valid until the next call."""
        for buffer, given in zip(self._inputs, inputs, strict=True):
            if buffer is None:
                continue
            if (given.shape, given.dtype) != (buffer.shape, buffer.dtype):
                declared, found = (f"{each.dtype} {list(each.shape)}" for each in (buffer, given))
                raise InputError(f"XNNPACK needs fixed shapes, and a tensor declared {declared} is {found}")
            buffer[...] = given
        self._library.call("invoke_runtime", self._handle)
        return self._outputs


def _padded(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT + EXTRA_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % ALIGNMENT)
