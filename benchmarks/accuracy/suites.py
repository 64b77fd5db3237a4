"""Which runs make up the suite, and the short form with its bounds."""

from itertools import product

from benchmarks.accuracy.copies import CLEAN, Copy
from benchmarks.accuracy.runs import DEFAULT, METHODS, Run
from benchmarks.accuracy.scenes import FOOTAGE, SCENES


def rows(scenes, models, methods, with_copies):
    """The runs of each row of the table. A clip and its altered copies are a row each.

    Only real footage runs by the other methods too.
    """
    for name, model, method in product(scenes, models or ("ssd", "yolox"), methods or METHODS):
        if method == DEFAULT or name in FOOTAGE:
            yield [Run(name, model, method)]
            if with_copies:
                yield [Run(name, model, method, copy) for copy in SCENES[name].copies if copy != CLEAN]


NONE = (0, 0)
ALL_FOUND = {"missed": NONE, "false_starts": NONE}
QUIET = {"false_starts": NONE, "settled_rate": (0, 0.8)}

# The lowest and highest value of each figure. They lie close round what docs/measurements.md gives.
SHORT = {
    Run("pets"): {"mota": (0.74, 1), "idf1": (0.72, 1), "crossing_error": (0, 2), "inferences": (0, 880)},
    Run("campus", "yolov8n"): {"mota": (0.38, 1), "idf1": (0.58, 1)},
    Run("ring-road"): {"crossing_error": (0, 6)},
    Run("tree-and-traffic", "yolox"): {"crossing_error": (0, 3)},
    Run("cars-from-above"): {"crossing_error": NONE},
    Run("parked"): ALL_FOUND | {"count_error": (0, 0.06)},
    Run("bottles"): {"missed": (0, 1), "false_starts": NONE},
    Run("empty-street", copy=Copy("shaken")): QUIET,
    Run("empty-street", copy=Copy("snow")): QUIET,
}
