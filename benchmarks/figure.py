"""One line of the table."""

import math
import statistics
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    most: float = math.inf
    least: float = -math.inf
    form: str = "{:.2f}"
    unit: str = ""
    spread: tuple[float, float] | None = None  # the lowest and highest of several runs

    @property
    def text(self):
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        low, high = map(self.form.format, self.spread or (self.value, self.value))
        return self._with_unit(self.value) + (f" ({low} to {high})" if low != high else "")

    @property
    def holds(self):
        return self.least <= self.value <= self.most

    @property
    def target(self):
        if self.least is True:
            return "yes"
        if self.most < math.inf:
            return f"{self._with_unit(self.most)} or less"
        return f"{self._with_unit(self.least)} or more" if self.least > -math.inf else ""

    def _with_unit(self, value):
        return f"{self.form.format(value)} {self.unit}".rstrip()


def middle(runs):
    """One figure for several runs of it: their median, or yes only if all say yes."""
    values = [run.value for run in runs]
    if isinstance(values[0], bool):
        return replace(runs[0], value=all(values))
    return replace(runs[0], value=statistics.median(values), spread=(min(values), max(values)))
