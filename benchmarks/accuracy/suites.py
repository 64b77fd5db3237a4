"""Which runs make up the suite, and the short form with its bounds."""

from itertools import product

from benchmarks.accuracy.copies import CLEAN, Copy
from benchmarks.accuracy.runs import MODELS, Run
from benchmarks.accuracy.scenes import SCENES

RATES = (0, 5)


def rows(scenes, models, rates, every_copy):
    """The runs of each row of the table. A clip and its altered copies are a row each.

    Unless `every_copy` is set, copies run only with SSD, at the rate that their scene names.
    """
    for name, model, fps in product(scenes or SCENES, models or MODELS, rates or RATES):
        scene = SCENES[name]
        if scene.is_empty and not fps:  # it has 5 frames a second
            continue
        yield [Run(name, model, fps)]
        if every_copy or (model, fps) == ("ssd", scene.copies_fps):
            yield [Run(name, model, fps, copy) for copy in scene.copies if copy != CLEAN]


NONE = (0, 0)
ALL_FOUND = {"missed": NONE, "false_starts": NONE}
QUIET = {"false_starts": NONE, "settled_rate": (0, 0.8)}

# The lowest and highest value of each figure. They lie close round what docs/accuracy.md gives.
SHORT = {
    Run("pets"): {"mota": (0.76, 1), "idf1": (0.76, 1), "crossing_error": (0, 2), "inferences": (0, 710)},
    Run("campus", "yolov8n"): {"mota": (0.6, 1), "idf1": (0.73, 1)},
    Run("parked", fps=5): ALL_FOUND | {"count_error": (0, 0.06)},
    Run("cars"): ALL_FOUND | {"crossing_error": NONE},
    Run("cars", fps=5): ALL_FOUND | {"crossing_error": NONE},
    Run("bottles", fps=5): ALL_FOUND | {"delay": (0, 2)},
    Run("empty-street", fps=5, copy=Copy("shaken")): QUIET,
    Run("empty-street", fps=5, copy=Copy("snow")): QUIET,
}
