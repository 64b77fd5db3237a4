"""The figures as a Markdown table and as a plot."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from benchmarks.accuracy.copies import CLEAN
from benchmarks.accuracy.runs import Run
from benchmarks.accuracy.scenes import FOOTAGE
from benchmarks.figure import Figure

COLUMNS = {  # a figure's heading and decimal places
    "mota": ("MOTA", 3),
    "idf1": ("IDF1", 3),
    "missed": ("Missed objects", 1),
    "false_starts": ("False starts", 1),
    "count_error": ("Count error", 2),
    "delay": ("Count delay, s", 1),
    "crossing_error": ("Crossing error", 1),
    "track_error": ("Track error", 1),
    "inferences": ("Inferences", 0),
    "settled_rate": ("A frame after 20 s", 2),
}
HEADINGS = ("Scene", "Model", "Method", "Copies", *(heading for heading, _ in COLUMNS.values()))
HEADER = f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|"


class Row(NamedTuple):
    """Runs that differ only in their copy, and each one's figures."""

    runs: list[Run]
    figures: list[dict[str, float]]

    @property
    def names(self):
        first = self.runs[0]
        copies = first.copy.name if len(self.runs) == 1 else f"{len(self.runs)} altered"
        return first.scene, first.model, first.method, copies

    def values(self, name):
        return [each[name] for each in self.figures if name in each]

    def markdown(self):
        """Each figure is a mean, with its range."""
        return f"| {' | '.join([*self.names, *map(self._cell, COLUMNS)])} |"

    def _cell(self, name):
        if not (values := self.values(name)):
            return ""
        places = COLUMNS[name][1]
        form = "{:g}" if name != "delay" and places == 1 else f"{{:.{places}f}}"
        return Figure(name, round(fmean(values), places), form=form, spread=(min(values), max(values))).text


def totals(rows):
    """A line for each model and method, with its wrong crossings on the real footage as it was taken."""
    sums = defaultdict(lambda: [0, 0])
    for (run, *_), (figures, *_) in rows:
        if run.scene in FOOTAGE and run.copy == CLEAN and "crossing_error" in figures:
            scene = FOOTAGE[run.scene]
            total = sums[run.model, run.method, " that need `unknown`" * ("unknown" in scene.labels)]
            total[0], total[1] = total[0] + figures["crossing_error"], total[1] + sum(scene.crossings)
    return [
        f"{model}, {method}: {wrong:g} wrong of {crossings} crossings{kind}"
        for (model, method, kind), (wrong, crossings) in sorted(sums.items())
    ]


def save_plot(rows, path):
    """A panel for each figure, with a dot for each run and a bar at each row's mean."""
    from matplotlib.figure import Figure as Plot

    plot = Plot(figsize=(20, 1.5 + 0.22 * len(rows)), layout="constrained")
    panels = plot.subplots(1, len(COLUMNS), sharey=True)
    for panel, (name, (heading, _)) in zip(panels, COLUMNS.items(), strict=True):
        for number, row in enumerate(rows):
            if values := row.values(name):
                panel.plot(values, [number] * len(values), "o", color="tab:blue", markersize=4, alpha=0.5)
                panel.plot(fmean(values), number, "|", color="black", markersize=10)
        panel.set_title(heading)
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [" ".join(row.names) for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    path.parent.mkdir(parents=True, exist_ok=True)
    plot.savefig(path)
