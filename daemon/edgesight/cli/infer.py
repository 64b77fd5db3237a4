"""`infer` and `segment`: a model on files, with no tracking."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import click

from edgesight.cameras.frame import Frame
from edgesight.cameras.sources.files import is_picture, read_frames, read_picture
from edgesight.cli.options import PATH, config_option, load_or_default, model_option, reading_options
from edgesight.config.loading import choose_model
from edgesight.errors import EdgesightError, InputError
from edgesight.geometry import Box, Point
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import WORD_DETECTOR, is_promptable, model_settings
from edgesight.models.decoders.sam import check_prompt
from edgesight.pipeline.snapshots import encode_jpeg
from edgesight.progress import ProgressBar
from edgesight.results import Finding, to_json

DEFAULT_MODEL = "sam2.1-tiny"


QUALITY = 92


@click.command(short_help="Run a model on pictures, videos or folders.")
@model_option
@click.option(
    "--find", multiple=True, metavar="WORDS", help=f"For {WORD_DETECTOR}: a thing to detect. May be repeated."
)
@click.option(
    "--threshold",
    type=float,
    metavar="T",
    help=f"The lowest score to report. Default: 0.5, and lower for {WORD_DETECTOR}.",
)
@click.option("--backend", "backends", metavar="B[,B...]", help="Default: auto.")
@click.option(
    "--annotate", type=PATH, metavar="DIR", help="Save each picture there, with its findings drawn."
)
@click.option(
    "--optimize/--no-optimize", default=None, help="Allow checked rewrites of the graph. Default: on."
)
@reading_options
@config_option
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
def infer(
    model: str, annotate: Path | None, config_path: Path | None, files: tuple[Path, ...], **keys: Any
) -> None:
    """Run a model on pictures, videos or folders, and print a JSON line for each frame.

    A file that can't be read is reported, the others are still done, and the exit code is 2.
    """
    config = load_or_default(config_path)
    predictor = Predictor(*choose_model(model, config, keys), config)
    annotations = annotate and Annotations(annotate, files)
    faults: list[str] = []
    with predictor:
        for path, frame in ProgressBar(_frames(files, faults), unit=" frames", leave=False, disable=None):
            predictor.wait_ready()
            result = replace(
                predictor.predict(frame.picture),
                source=str(path),
                frame=frame.index,
                time=frame.time,
                position=frame.position,
            )
            ProgressBar.write(to_json(result))
            sys.stdout.flush()
            if annotations:
                annotations.save(path, frame, result.findings)
    if faults:
        raise InputError("\n".join(faults))


def _frames(files: Sequence[Path], faults: list[str]) -> Iterator[tuple[Path, Frame]]:
    for file in files:
        try:
            yield from read_frames(file)
        except InputError as error:
            faults.append(str(error))


def _coordinates(flag: str, name: str, form: str, **options: Any) -> Callable[..., Any]:
    def parse(text: str) -> tuple[float, ...]:
        try:
            return tuple(float(part) for part, _ in zip(text.split(","), form.split(","), strict=True))
        except ValueError:
            raise ValueError(f"expected {form} as fractions of the picture, not {text!r}") from None

    return click.option(flag, name, type=parse, metavar=form, **options)


@click.command(short_help="Outline the object at a point or in a box.")
@click.argument("path", type=PATH, metavar="PICTURE")
@_coordinates("--point", "points", "X,Y", multiple=True, help="On the object. May be repeated.")
@_coordinates("--box", "box", "X0,Y0,X1,Y1", help="Round the object.")
@click.option("--annotate", type=PATH, metavar="DIR", help="Save the picture there, with the outline drawn.")
@click.option("-m", "--model", default=DEFAULT_MODEL, metavar="M", help=f"Default: {DEFAULT_MODEL}.")
@click.option("--backend", type=click.Choice(["auto", "gpu", "xnnpack"], case_sensitive=False))
@click.option("--checkpoint", type=PATH, metavar="DIR", help="Build from these weights, with no download.")
@config_option
def segment(
    path: Path,
    points: tuple[Point, ...],
    box: Box | None,
    annotate: Path | None,
    model: str,
    backend: str | None,
    checkpoint: Path | None,
    config_path: Path | None,
) -> None:
    """Outline the object at a point or in a box, and print the result as JSON.

    Coordinates are fractions of the picture, from 0,0 at its top left to 1,1.
    """
    check_prompt(points, box)
    config = load_or_default(config_path)
    settings = config.models.get(model) or model_settings(model)
    if not is_promptable(settings):
        raise InputError(
            f"{model} takes no point or box: use it with `edgesight infer`, or use {DEFAULT_MODEL}"
        )
    backends = (backend,) if backend else settings.backends
    settings = replace(settings, backends=backends, checkpoint=checkpoint or settings.checkpoint)
    frame = Frame(read_picture(path), 0, time.time(), 0.0)
    annotations = annotate and Annotations(annotate, [path])
    with Predictor(model, settings, config) as outliner:
        outliner.wait_ready()
        result = outliner.outline(frame.picture, points=points, box=box)
    click.echo(to_json(replace(result, source=str(path), time=frame.time)))
    if annotations:
        annotations.save(path, frame, result.findings)


class Annotations:
    """A JPEG for each frame, named after its source. It never overwrites a source, or one of its own."""

    def __init__(self, folder: Path, sources: Sequence[Path]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't make the folder: {error.strerror}") from None
        self._folder = folder
        homes = {(source if source.is_dir() else source.parent).resolve() for source in sources}
        self._suffix = "-annotated" if folder.resolve() in homes else ""
        self._names = {source.stem for source in sources} if self._suffix else set()

    def save(self, source: Path, frame: Frame, findings: Sequence[Finding]) -> None:
        stem = source.stem if is_picture(source) else f"{source.stem}-{frame.index:06d}"
        stem += self._suffix
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        path = self._folder / f"{name}.jpg"
        try:
            path.write_bytes(encode_jpeg(frame.picture.rgb(), findings, quality=QUALITY))
        except OSError as error:
            raise EdgesightError(f"{path}: {error.strerror}") from None
