"""One line of the table."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    most: float = math.inf
    least: float = -math.inf
    form: str = "{:.2f}"

    @property
    def text(self):
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        return self.form.format(self.value)

    @property
    def holds(self):
        return self.least <= self.value <= self.most

    @property
    def target(self):
        if self.least is True:
            return "yes"
        if self.most < math.inf:
            return f"{self.form.format(self.most)} or less"
        return f"{self.form.format(self.least)} or more" if self.least > -math.inf else ""
