"""Keeps native code from loading a library that would crash this CPU."""

import ctypes
import functools
import os
import struct
import sys
from pathlib import Path

from edgesight.values.tensors import memory_file

# From the ELF specification, for 64-bit little-endian files.
_HEADER, _SEGMENT, _ENTRY = (struct.Struct(each) for each in ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<qQ"))
_IDENTITY, _SHARED_OBJECT, _VERSION = b"\x7fELF\x02\x01\x01", 3, 1
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 1, 2, 0x6474E551, 6
_DT_NULL, _DT_STRTAB, _DT_SYMTAB, _DT_SONAME = 0, 5, 6, 14
_SYMBOL_BYTES = 24
_PAGE_ALIGNMENT = 2**16  # the largest page size on aarch64


@functools.cache
def preempt_library(soname: str) -> None:
    """Load an empty library of this name. A later `dlopen` of the name gets it, and searches no folder."""
    # The file stays open, as the loader would take another file under the same path for this one.
    descriptor = memory_file(soname)
    os.write(descriptor, _empty_library(soname))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")


def _empty_library(soname: str) -> bytes:
    """Headers, a dynamic section, the null symbol and the name. It holds no code."""
    with Path(sys.executable).open("rb") as python:
        machine = _HEADER.unpack(python.read(_HEADER.size))[2]
    dynamic_at, dynamic_bytes = _HEADER.size + 3 * _SEGMENT.size, 4 * _ENTRY.size
    symbols_at = dynamic_at + dynamic_bytes
    strings_at, strings = symbols_at + _SYMBOL_BYTES, b"\0" + soname.encode() + b"\0"
    size = strings_at + len(strings)
    sizes = _HEADER.size, _SEGMENT.size
    entries = [(_DT_SONAME, 1), (_DT_STRTAB, strings_at), (_DT_SYMTAB, symbols_at), (_DT_NULL, 0)]
    return b"".join(
        [
            _HEADER.pack(
                _IDENTITY, _SHARED_OBJECT, machine, _VERSION, 0, _HEADER.size, 0, 0, *sizes, 3, 0, 0, 0
            ),
            _segment(_PT_LOAD, 0, size, _PAGE_ALIGNMENT),
            _segment(_PT_DYNAMIC, dynamic_at, dynamic_bytes, 8),
            _segment(_PT_GNU_STACK, 0, 0, 16),  # without it, the loader would make the stack executable
            *(_ENTRY.pack(*entry) for entry in entries),
            bytes(_SYMBOL_BYTES),
            strings,
        ]
    )


def _segment(kind: int, offset: int, size: int, alignment: int) -> bytes:
    return _SEGMENT.pack(kind, _READ_WRITE, offset, offset, offset, size, size, alignment)
