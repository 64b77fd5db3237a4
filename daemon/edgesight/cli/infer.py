"""`infer`: a model on files, with no tracking."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import click

from edgesight.cameras.frame import Frame
from edgesight.cameras.sources.files import is_picture, read_frames
from edgesight.cli.options import PATH, config_option, load_or_default, model_option, reading_options
from edgesight.config.loading import choose_model
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import WORD_DETECTOR
from edgesight.pipeline.snapshots import encode_jpeg
from edgesight.progress import ProgressBar
from edgesight.results import Finding, to_json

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
    model: str | None, annotate: Path | None, config_path: Path | None, files: tuple[Path, ...], **keys: Any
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
        """Write the frame with its findings drawn on it."""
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
