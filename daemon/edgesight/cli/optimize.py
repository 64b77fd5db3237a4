"""`optimize`: a rewritten, resized or quantised copy of a model, checked against the original."""

import itertools
import math
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from edgesight.backends.record import Absent
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.cameras.sources.files import read_frames
from edgesight.cli.options import PATH, reading_options
from edgesight.config.loading import choose_model
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.benchmark import (
    MIN_SPEEDUP,
    Timing,
    TimingLimits,
    differences,
    drawn_pictures,
    time_candidate,
)
from edgesight.inference.candidate import Candidate
from edgesight.inference.fidelity import fidelity
from edgesight.inference.launcher import START_TIMEOUT, warm_up
from edgesight.inference.optimising import REWRITE_SECONDS, REWRITER
from edgesight.inference.probing import make_request, probe_backend
from edgesight.inference.sizes import common_part
from edgesight.models.archive import is_zip
from edgesight.models.file import ModelFile
from edgesight.models.model import Model
from edgesight.models.preprocess import preprocess
from edgesight.models.reading import TWIN_FORMATS
from edgesight.plumbing.files import write_atomically
from edgesight.plumbing.isolation import call_isolated
from edgesight.values.geometry import Size

RESIZER = "edgesight.graph.rewrites:resize_file"
QUANTISER = "edgesight.graph.quantising:quantise_file"
QUANTISE_SECONDS = 3600
MAX_SAMPLES = 64
MAX_SAMPLE_SIDE = 1280  # larger ones are shrunk, as all are held in memory
MIN_CALIBRATION, HELD_OUT_EVERY = 8, 4
SHARE_THAT_MAY_DIFFER = 0.1
SMALL_LOSS = 0.03
TIMING_LIMITS = TimingLimits(runs=50, seconds=2.0)


def _parse_size(context: click.Context, parameter: click.Parameter, text: str | None) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]{1,5})\s*[xX]\s*([0-9]{1,5})\s*", text)):
        raise click.BadParameter("give a width and a height, such as 320x192")
    return int(match[1]), int(match[2])


@click.command(short_help="Write a faster copy of a model.")
@click.argument("model", metavar="IN")
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help="The .tflite to write.")
@click.option("--size", metavar="WxH", callback=_parse_size, help="Give the copy an input of this size.")
@click.option(
    "--int8",
    "calibration",
    type=PATH,
    metavar="FOLDER",
    help=f"Quantise the copy to int8, calibrated on up to {MAX_SAMPLES} of these pictures.",
)
@click.option(
    "--sample",
    "samples",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help=f"A picture, video or folder to compare answers on, up to {MAX_SAMPLES} frames. May be repeated.",
)
@reading_options
def optimize(
    model: str,
    output: Path,
    size: Size | None,
    calibration: Path | None,
    samples: tuple[Path, ...],
    **keys: Any,
) -> None:
    """Write a faster copy of a model, with the same outputs and labels.

    With neither --size nor --int8, OUT is a plain copy if no rewrite applies or it is no faster on this
    CPU. If a rewritten or resized model's answers differ, nothing is written and the exit code is 1.
    """
    original = _open(model, keys)
    if output.exists() and output.samefile(original.model.path):
        raise InputError(f"{output}: this is the original; write the copy somewhere else")
    pictures = _spread_pictures(samples)
    examples = _spread_pictures([calibration]) if calibration else []
    if calibration and len(examples) < MIN_CALIBRATION:
        raise InputError(f"{calibration}: it has {len(examples)} pictures, and int8 needs {MIN_CALIBRATION}")
    if calibration and not pictures:
        pictures = examples[::HELD_OUT_EVERY]
        del examples[::HELD_OUT_EVERY]
    with tempfile.TemporaryDirectory() as folder:
        job = _Job(
            original, original.model.path, pictures or drawn_pictures(original.model), Path(folder), keys
        )
        outcomes = [job.resize(size)] if size else []
        if calibration:
            outcomes.append(job.quantise(examples))
        outcome = "\n".join(outcomes) or job.rewrite()
        try:
            with write_atomically(output) as file:
                file.write(job.result.read_bytes())
        except OSError as error:
            raise InputError(f"{output}: {error.strerror}") from None
    click.echo(f"{output}: {outcome}")


def _open(model: str, keys: dict[str, Any]) -> Candidate:
    config = Config()
    request = make_request(*choose_model(model, config, keys), config)
    if request.variants.primary.format not in TWIN_FORMATS:
        raise InputError(f"{model}: optimize rewrites only .tflite files")
    if (compiled := request.variants.in_format("edgetpu")) and compiled.path == request.settings.path:
        raise InputError(f"{model}: it is compiled for the Edge TPU, and rewrites are for the CPU")
    with request.variants.primary.path.open("rb") as source:
        if is_zip(source.read(4)):
            raise InputError(f"{model}: unzip it first, and name its .tflite")
    if isinstance(candidate := probe_backend("xnnpack", request), Absent):
        raise InputError(candidate.reason)
    return candidate


def _spread_pictures(paths: Iterable[Path]) -> list[Picture]:
    """Up to MAX_SAMPLES frames, evenly spaced: the first ones of a video or a day are all alike."""
    kept: list[Picture] = []
    step = 1
    for number, (_, frame) in enumerate(itertools.chain.from_iterable(map(read_frames, paths))):
        if number % step == 0 and len(kept) == MAX_SAMPLES:
            kept, step = kept[::2], step * 2
        if number % step == 0:
            width, height = frame.picture.width, frame.picture.height
            shrink = math.ceil(max(width, height) / MAX_SAMPLE_SIDE)
            kept.append(RgbPicture(frame.picture.rgb((-(-width // shrink), -(-height // shrink)))))
    return kept


@dataclass
class _Job:
    """Each step makes a copy of `current`, checks it on `pictures`, and says how it did."""

    current: Candidate
    result: Path
    pictures: list[Picture]
    folder: Path
    keys: dict[str, Any]  # how to read the model, which holds for its copies too

    def rewrite(self) -> str:
        target = self.folder / "rewritten.tflite"
        applied = ", ".join(self._write(REWRITER, target))
        if not applied:
            return "a plain copy, as no rewrite applies"
        copy = self.current.in_form(ModelFile(target, target.read_bytes()))
        before, after = self._try(self.current), self._try(copy)
        agreement = self._agreement(applied, before, after)
        if min(before.times) < MIN_SPEEDUP * min(after.times):
            return f"a plain copy, as {applied} is no faster here: {_times(before, after)}"
        self.result = target
        return f"{applied}: {_times(before, after)}; {agreement}"

    def resize(self, size: Size) -> str:
        target = self.folder / "resized.tflite"
        applied = ", ".join(self._write(RESIZER, target, size))
        copy = _open(str(target), self.keys)
        # At one scale, a detector must find the same. Any other model sees its whole input as one thing.
        like = common_part(self.current.model, size) if copy.model.task == "detection" else None
        before, after = self._try(self.current, like), self._try(copy, like)
        agreement = self._agreement(applied, before, after)
        self.current, self.result = copy, target
        return f"{applied}: {_times(before, after)}; {agreement}"

    def quantise(self, examples: Sequence[Picture]) -> str:
        model, target = self.current.model, self.folder / "int8.tflite"
        inputs = [self.folder / f"{number}.npy" for number in range(len(examples))]
        for path, picture in zip(inputs, examples, strict=True):
            np.save(path, preprocess(model, picture).tensors[0])
        extremes = (np.array([[0], [255]]) - model.pixels.mean) / model.pixels.std
        input_range = float(extremes.min()), float(extremes.max())
        layers, float_ops = self._write(QUANTISER, target, inputs, input_range, timeout=QUANTISE_SECONDS)
        copy = _open(str(target), self.keys)
        before, after = self._try(self.current), self._try(copy)
        self.current, self.result = copy, target
        lines = [f"{layers} layers in int8, calibrated on {len(examples)} pictures: {_times(before, after)}"]
        if float_ops:
            lines.append(f"{len(float_ops)} ops among them stay float: {', '.join(sorted(set(float_ops)))}")
        figure, measure = fidelity(model.task, before.findings, after.findings)
        where = f"{len(self.pictures)} other pictures"
        if math.isnan(figure):
            return "\n".join([*lines, f"Its loss is unknown, as the original finds nothing in {where}."])
        verdict = "at most" if 1 - figure <= SMALL_LOSS else "more than"
        return "\n".join([*lines, f"On {where}, {measure} is {figure:.3f}: it loses {verdict} {SMALL_LOSS}."])

    def _write(self, writer: str, target: Path, *arguments: Any, timeout: float = REWRITE_SECONDS) -> Any:
        # The catalogue knows some files' labels by their checksum, which is about to change.
        known = self.current.model.labels
        labels = "".join(f"{known.get(class_id, '???')}\n" for class_id in range(max(known, default=-1) + 1))
        return call_isolated(writer, self.result, target, labels, *arguments, timeout=timeout)

    def _try(self, candidate: Candidate, like: Model | None = None) -> Timing:
        warm = warm_up(candidate, candidate.specs[0], START_TIMEOUT)
        settings = ModelConfig(deadline=START_TIMEOUT)
        return time_candidate(candidate, warm, self.pictures, TIMING_LIMITS, settings, like=like)

    def _agreement(self, applied: str, before: Timing, after: Timing) -> str:
        found, count = differences(self.current.model, before, after), len(self.pictures)
        if len(found) > SHARE_THAT_MAY_DIFFER * count:
            where = f"{len(found)} of {count} pictures"
            raise EdgesightError(f"{self.result}: rewritten ({applied}), it disagrees on {where}: {found[0]}")
        return f"answers agree on {count - len(found)} of {count} pictures"


def _times(before: Timing, after: Timing) -> str:
    old, new = min(before.times), min(after.times)
    return f"{old * 1000:.1f} ms before, {new * 1000:.1f} ms after, {old / new:.1f} times as fast"
