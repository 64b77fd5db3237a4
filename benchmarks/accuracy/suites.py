"""Which runs make up the suite, and the short form with its bounds."""

from itertools import product

from benchmarks.accuracy.copies import CLEAN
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


SHORT = {}
