import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from edgesight.cameras.files import read_frames
from edgesight.cameras.frame import Frame
from edgesight.cli.annotations import Annotations
from edgesight.cli.options import PATH, config_option, load_or_default, model_option, reading_options
from edgesight.config.overrides import choose_model
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.results import to_json


@click.command(short_help="Run a model on pictures, videos or folders.")
@model_option
@click.option("--threshold", type=float, metavar="T", help="The lowest score to report. Default: 0.5.")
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
def command(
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
        for path, frame in tqdm(_frames(files, faults), unit=" frames", leave=False, disable=None):
            predictor.wait_ready()
            result = replace(
                predictor.predict(frame.picture),
                source=str(path),
                frame=frame.index,
                time=frame.time,
                position=frame.position,
            )
            tqdm.write(to_json(result))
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
