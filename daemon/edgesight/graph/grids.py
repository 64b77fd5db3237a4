"""Constants that a graph holds for each cell of its feature maps."""

from edgesight.errors import InputError
from edgesight.graph.axes import Growth, Shapes, varies
from edgesight.graph.editor import ELEMENTWISE, Editor


class Grids:
    """Refuses a graph that has any."""

    def __init__(self, editor: Editor, shapes: Shapes) -> None:
        for operator in editor.operators:
            if editor.op_name(operator) in ELEMENTWISE:
                axes = shapes.axes(operator.outputs[0])
                for index in set(operator.inputs) - set(shapes.varying):
                    if any(n > 1 and varies(a) for n, a in zip(editor.shape(index)[::-1], axes[::-1])):
                        raise InputError("it holds a constant for each cell")

    def regenerate(self, editor: Editor, growth: Growth) -> None:
        """There are none."""
