"""The name of an operator in a .tflite file."""

from typing import Any

from flatbuffers.number_types import Int32Flags
from tflite.utils import BUILTIN_OPCODE2NAME

SSD_OP = "TFLite_Detection_PostProcess"
_BUILTIN_CODE_SLOT = 10


def op_name(code: Any) -> str:
    """The name in an OperatorCode table: a custom op's own, or else the schema's."""
    # Google's quantizer fills in only the newer of two fields, which the tflite package reads as ADD.
    number = max(code.BuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
    custom = (code.CustomCode() or b"")[:200].decode(errors="replace")
    return str(custom or BUILTIN_OPCODE2NAME.get(number, f"number {number}"))
