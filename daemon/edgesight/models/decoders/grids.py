"""Heads that were cut before their grids were joined: which output holds what, for which grid."""

from typing import NamedTuple

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import STRIDES, Columns
from edgesight.models.model import ModelInfo


class Grids(NamedTuple):
    """A head's outputs as tables with a row for each cell of every grid, the narrowest table first."""

    strides: tuple[int, ...]
    tables: list[Columns]

    @property
    def is_apart(self) -> bool:
        """Whether each grid has outputs of its own."""
        return bool(self.tables[0].below)


def read_grids(info: ModelInfo) -> Grids | None:
    """The outputs as grids. None unless each has a row for each cell, of one usual grid or of all."""
    shapes = [spec.shape for spec in info.structure.outputs]
    if not shapes or any(len(shape) not in (3, 4) or shape[0] != 1 for shape in shapes):
        return None
    for strides in STRIDES:
        tables = _apart(info, strides, transposed=False) or _apart(info, strides, transposed=True)
        if tables := tables or _joined(info, strides):
            return Grids(strides, tables)
    return None


def _joined(info: ModelInfo, strides: tuple[int, ...]) -> list[Columns]:
    cells = sum(boxes.cell_count(info.input_size, stride) for stride in strides)
    tables = [boxes.table_with_rows(info, output, cells) for output in range(len(info.structure.outputs))]
    return sorted(filter(None, tables), key=lambda table: table.count) if all(tables) else []


def _apart(info: ModelInfo, strides: tuple[int, ...], *, transposed: bool) -> list[Columns]:
    by_grid = [_of_grid(info, stride, transposed) for stride in strides]
    widths = {tuple(table.count for table in tables) for tables in by_grid}
    outputs = sorted(table.output for tables in by_grid for table in tables)
    if len(widths) != 1 or outputs != list(range(len(info.structure.outputs))):
        return []
    return [
        Columns(finest.output, 0, finest.count, transposed, tuple(table.output for table in coarser))
        for finest, *coarser in zip(*by_grid, strict=True)
    ]


def _of_grid(info: ModelInfo, stride: int, transposed: bool) -> list[Columns]:
    """Converters shuffle outputs, so those of one width are put in order by their last ops."""
    width, height = (-(-side // stride) for side in info.input_size)
    tables = [
        Columns(output, 0, spec.shape[1 if transposed else -1], transposed)
        for output, spec in enumerate(info.structure.outputs)
        if (spec.shape[2:] if transposed else spec.shape[1:-1]) in ((height, width), (height * width,))
    ]
    return sorted(tables, key=lambda table: (table.count, info.origins[table.output].flat[0]))
