"""Float inputs and outputs for a quantised model.

LiteRT converts quantised ends on the CPU, so only float ones can pass between two models on a GPU.
"""

from edgesight.graph.flatbuffer import pack, unpack
from edgesight.graph.rewrites.editing import Editor


def with_float_ends(content: bytes, *, outputs: bool) -> tuple[bytes, int]:
    """The new model, and how many ops it gained."""
    if (model := unpack(content)) is None:
        return content, 0
    editor = Editor(model, 0)
    before, after = [], []
    for index in filter(editor.is_quantised, editor.inputs):
        editor.replace_end(index, real := editor.add_tensor(index, "float32"))
        before.append(editor.new_operator("QUANTIZE", real, index))
    for index in filter(editor.is_quantised, editor.outputs if outputs else []):
        editor.replace_end(index, real := editor.add_tensor(index, "float32"))
        after.append(editor.new_operator("DEQUANTIZE", index, real))
    if not (before or after):
        return content, 0
    editor.replace_operators([*before, *editor.operators, *after])
    return pack(model), len(before + after)
