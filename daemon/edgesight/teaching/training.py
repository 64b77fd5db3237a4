"""From a folder of classes to a .tflite, and what the pictures show of how well it will do."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgesight.cameras.frame import RgbPicture
from edgesight.cameras.sources.files import read_picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.predictor import Predictor
from edgesight.models.preprocess import preprocess
from edgesight.plumbing.progress import ProgressBar
from edgesight.teaching.examples import VARIANTS, group_copies, is_night, list_classes, thumbnail, variants
from edgesight.teaching.network import Base
from edgesight.teaching.regression import Regression, assign_folds
from edgesight.values.tensors import Array

DEFAULT_BASE = ModelConfig(name="mobilenet-small")
BACKENDS = ("xnnpack", "builtin", "numpy")  # the first that works, with no time spent on a benchmark
ENOUGH_PICTURES = 5
SUSPECT_SCORE = 0.8
MAX_PROTOTYPES = 200
MIN_COSINE = 0.45  # to the nearest taught picture
SPREAD_QUANTILE, SPREAD_MARGIN = 0.1, 0.9  # where the pictures themselves are less alike than MIN_COSINE


class Suspect(NamedTuple):
    """A picture that the others say belongs to another class."""

    path: Path
    label: str
    score: float


@dataclass(frozen=True)
class Evaluation:
    """What cross-validation found. A picture's copies are never on both sides of it."""

    pictures: dict[str, int]  # by class
    accuracy: float | None  # the mean over classes; None if none has two different pictures
    confusions: Counter[tuple[str, str]]  # a class, and what its pictures were taken for
    suspects: list[Suspect]
    warnings: list[str]


def teach(
    folder: Path, output: Path, base: ModelConfig = DEFAULT_BASE, config: Config | None = None
) -> Evaluation:
    """Train on a folder of pictures for each class, and write the model to `output`. Raises InputError."""
    pictures = list_classes(folder)
    labels, paths = list(pictures), [path for paths in pictures.values() for path in paths]
    classes = np.repeat(np.arange(len(labels)), [len(paths) for paths in pictures.values()])
    network = Base(base)
    features, thumbnails = _extract(network, paths, config or Config())
    originals, groups = features[::VARIANTS].copy(), group_copies(thumbnails)
    prototypes = _spread_out(features)

    regression, folds = Regression(features, classes.repeat(VARIANTS)), assign_folds(classes, groups)
    scores = np.zeros((len(paths), len(labels)))
    for fold in np.unique(folds[folds >= 0]):
        held_out = folds == fold
        scores[held_out] = regression.fit(~held_out.repeat(VARIANTS)).predict(originals[held_out])
    head = regression.fit(np.ones(len(features), bool))
    network.write_classifier(output, labels, head, prototypes, _min_cosine(originals, groups))

    guesses, tested = scores.argmax(axis=1), folds >= 0
    wrong = np.flatnonzero(tested & (guesses != classes))
    recalls = [(guesses == n)[tested & (classes == n)].mean() for n in np.unique(classes[tested])]
    return Evaluation(
        pictures={label: len(paths) for label, paths in pictures.items()},
        accuracy=float(np.mean(recalls)) if recalls else None,
        confusions=Counter((labels[classes[n]], labels[guesses[n]]) for n in wrong),
        suspects=[
            Suspect(paths[n], labels[guesses[n]], scores[n].max())
            for n in wrong
            if scores[n].max() >= SUSPECT_SCORE
        ],
        warnings=list(_warnings(labels, classes, groups, np.array([is_night(each) for each in thumbnails]))),
    )


def _extract(network: Base, paths: Sequence[Path], config: Config) -> tuple[Array, list[Array]]:
    """A row of features for each variant of each picture, and each picture's thumbnail."""
    features = np.empty((len(paths) * VARIANTS, network.feature_count), np.float32)
    thumbnails, random = [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory(prefix="edgesight-teach-") as folder:
        network.write_features(path := Path(folder, "features.tflite"))
        settings = ModelConfig(path=path, backends=BACKENDS, threads=1, optimize=False, trial=False)
        with Predictor("base", settings, config) as predictor:
            predictor.wait_ready()
            assert predictor.model
            for number, each in enumerate(ProgressBar(paths, unit="picture", leave=False, disable=None)):
                picture = read_picture(each)
                thumbnails.append(thumbnail(picture.rgb()))
                rgb = preprocess(predictor.model, picture).rgb  # shrunk as it will be in use
                for offset, variant in enumerate(variants(rgb, random)):
                    (tensor,) = preprocess(predictor.model, RgbPicture(variant)).tensors
                    features[number * VARIANTS + offset] = predictor.invoke_raw(tensor)[0]
    return features, thumbnails


def _spread_out(features: Array) -> Array:
    """The rows that are least alike, so that the file's size doesn't grow with the number of pictures."""
    if len(features) <= MAX_PROTOTYPES:
        return features.copy()
    chosen, nearest = [0], features @ features[0]
    while len(chosen) < MAX_PROTOTYPES:
        chosen.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, features @ features[chosen[-1]])
    return features[chosen]


def _min_cosine(originals: Array, groups: Array) -> float:
    cosines = np.where(groups[:, None] == groups, -1, originals @ originals.T)
    usual = float(np.quantile(cosines.max(axis=1), SPREAD_QUANTILE))
    return min(MIN_COSINE, SPREAD_MARGIN * usual) if usual > 0 else MIN_COSINE


def _warnings(labels: Sequence[str], classes: Array, groups: Array, at_night: Array) -> Iterator[str]:
    for number, label in enumerate(labels):
        if (count := len(np.unique(groups[classes == number]))) < ENOUGH_PICTURES:
            found = f"{count} different pictures" if count > 1 else "one picture, so it can't be validated"
            yield f"{label} has only {found}; give it {ENOUGH_PICTURES} or more, in different light"
    if by_day := [label for number, label in enumerate(labels) if not at_night[classes == number].any()]:
        yield f"no picture of {', '.join(by_day)} was taken at night; add two of each, if that matters"
