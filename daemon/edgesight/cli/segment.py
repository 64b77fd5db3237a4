"""`segment`: outlines of what is pointed at or named, in a picture or through a clip."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click

from edgesight import limits
from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.sources.files import is_picture, list_pictures, read_frames, read_picture
from edgesight.cli.annotations import Annotations
from edgesight.cli.inputs import length_of
from edgesight.cli.options import PATH, config_option, load_or_default
from edgesight.cli.output import check_outputs, say
from edgesight.config.loading import choose_model
from edgesight.config.schema import Config, ModelConfig
from edgesight.drawing import Canvas
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.outlines import Follower, Prompt
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import FOLLOWER, WORD_DETECTOR, is_promptable, model_settings, word_model
from edgesight.models.decoders.sam import check_prompt
from edgesight.plumbing.progress import ProgressBar
from edgesight.tracking.tracker import track_ids
from edgesight.values.geometry import Box, Point, area
from edgesight.values.results import Result, to_json

log = logging.getLogger(__name__)

DEFAULT_MODEL = "sam2.1-tiny"
FOLDER_FPS = 10


def _coordinates(flag: str, name: str, form: str, text: str) -> Callable[..., Any]:
    def parse(given: str) -> tuple[float, ...]:
        try:
            return tuple(float(part) for part, _ in zip(given.split(","), form.split(","), strict=True))
        except ValueError:
            raise ValueError(f"expected {form} as fractions of the picture, not {given!r}") from None

    return click.option(flag, name, type=parse, metavar=form, multiple=True, help=f"{text} May be repeated.")


@click.command(short_help="Outline objects in a picture, or follow them through a clip.")
@click.argument("path", type=PATH, metavar="FILE")
@_coordinates("--point", "points", "X,Y", "On an object.")
@_coordinates("--box", "boxes", "X0,Y0,X1,Y1", "Round an object.")
@click.option("--find", multiple=True, metavar="WORDS", help="Each match is an object. May be repeated.")
@click.option(
    "--threshold", type=float, metavar="T", help=f"The lowest score of a match, by {WORD_DETECTOR}."
)
@click.option(
    "--follow", is_flag=True, help="FILE is a clip: prompt on its first frame, and follow to its end."
)
@click.option(
    "--video", type=PATH, metavar="OUT.mp4", help="With --follow: write the clip with outlines drawn."
)
@click.option("--annotate", type=PATH, metavar="DIR", help="Save each picture there, with outlines drawn.")
@click.option("-m", "--model", default=DEFAULT_MODEL, metavar="M", help=f"Default: {DEFAULT_MODEL}.")
@click.option("--backend", type=click.Choice(["auto", "gpu", "xnnpack"], case_sensitive=False))
@click.option("--checkpoint", type=PATH, metavar="DIR", help="Build from these weights, with no download.")
@config_option
def segment(
    path: Path,
    points: tuple[Point, ...],
    boxes: tuple[Box, ...],
    find: tuple[str, ...],
    threshold: float | None,
    follow: bool,
    video: Path | None,
    annotate: Path | None,
    model: str,
    backend: str | None,
    checkpoint: Path | None,
    config_path: Path | None,
) -> None:
    """Outline objects at points, in boxes or by words, and print a JSON line for each frame.

    Coordinates are fractions of the picture, from 0,0 at its top left to 1,1.
    """
    if not (points or boxes or find):
        raise InputError("say what to outline, with a point or a box, or with --find WORDS")
    if threshold is not None and not find:
        raise InputError("--threshold is the lowest score of a match, so it needs --find")
    prompts = marked_prompts(points, boxes, one_object=len(boxes) == 1 and not follow)
    config = load_or_default(config_path)
    settings = _outliner_settings(model, config, follow)
    backends = (backend,) if backend else settings.backends
    settings = replace(settings, backends=backends, checkpoint=checkpoint or settings.checkpoint)
    finder = _finder(config, find, threshold) if find else None
    if video and not follow:
        raise InputError("--video needs --follow; for a picture, use --annotate")
    if video:
        check_outputs([video], [path, *filter(None, [config_path])])

    frames = _clip_frames(path) if follow else iter([(path, Frame(read_picture(path), 0, time.time(), 0.0))])
    source, first = next(frames)
    files = list_pictures(path) if path.is_dir() else [path]
    total = sum(length_of(file).frames for file in files) if follow else 1
    annotations = Annotations(annotate, files) if annotate else None
    if finder:
        prompts += _matches(finder, first.picture)
    if follow and not prompts:
        raise InputError(
            f"{path}: nothing on the first frame matches --find; try other words, or --threshold"
        )
    with Predictor(model, settings, config) as outliner:
        outliner.wait_ready()
        if follow:
            step = Follower(outliner, dict(zip(track_ids(), prompts, strict=False))).step
        else:
            step = partial(_outline_each, outliner, prompts)
        _report(_results(chain([(source, first)], frames), step), total, annotations, video)


def _clip_frames(path: Path) -> Iterator[tuple[Path, Frame]]:
    """Yield a clip's frames. A folder's pictures are given numbers and times, as they have none."""
    for index, (source, frame) in enumerate(read_frames(path)):
        yield source, frame if source == path else Frame(frame.picture, index, frame.time, index / FOLDER_FPS)


def marked_prompts(points: Sequence[Point], boxes: Sequence[Box], *, one_object: bool) -> list[Prompt]:
    """A box is an object, with the points for which it is the smallest box. The other points are one more."""
    if len(boxes) > limits.PROMPTED_OBJECTS:
        raise InputError(f"{len(boxes)} boxes are more than the limit of {limits.PROMPTED_OBJECTS}")

    def owner(x: float, y: float) -> Box | None:
        around = (box for box in boxes if one_object or (box[0] <= x <= box[2] and box[1] <= y <= box[3]))
        return min(around, key=area, default=None)

    prompts = [Prompt(tuple(p for p in points if owner(*p) is box), box) for box in (*boxes, None)]
    prompts = [prompt for prompt in prompts if prompt.points or prompt.box]
    for prompt in prompts:
        check_prompt(prompt.points, prompt.box)
    return prompts


def _outliner_settings(model: str, config: Config, follow: bool) -> ModelConfig:
    settings = config.models.get(model) or model_settings(model)
    if not is_promptable(settings):
        raise InputError(
            f"{model} takes no point or box: use it with `edgesight infer`, or use {DEFAULT_MODEL}"
        )
    if follow and settings.name not in (DEFAULT_MODEL, FOLLOWER):
        raise InputError(f"{model} can't follow objects; leave --model out")
    return replace(settings, name=FOLLOWER) if follow else settings


def _finder(config: Config, words: Sequence[str], threshold: float | None) -> Predictor:
    """The detector for words, with the settings of the config's own table for it, if there is one."""
    name = word_model(config) or WORD_DETECTOR
    return Predictor(*choose_model(name, config, {"find": words, "threshold": threshold}), config)


def _matches(finder: Predictor, picture: Picture) -> list[Prompt]:
    room = limits.PROMPTED_OBJECTS
    with finder:  # closed before SAM starts, so that only one of them is in memory
        finder.wait_ready()
        found = finder.predict(picture).detections or ()
    if len(found) > room:
        log.warning("of %d matches, only the best %d are taken", len(found), room)
    return [Prompt(box=each.box, label=each.label, class_id=each.class_id) for each in found[:room]]


def _outline_each(outliner: Predictor, prompts: Sequence[Prompt], picture: Picture) -> Result:
    results = [outliner.outline(picture, points=prompt.points, box=prompt.box) for prompt in prompts]
    return Result(
        width=picture.width,
        height=picture.height,
        model=outliner.name,
        backend=results[-1].backend if results else str(outliner.stats().backend),
        inference_ms=sum((result.inference_ms for result in results), 0.0),
        segments=tuple(
            replace(found, label=prompt.label, class_id=prompt.class_id)
            for prompt, result in zip(prompts, results, strict=True)
            for found in result.segments or ()
        ),
    )


def _results(
    frames: Iterable[tuple[Path, Frame]], step: Callable[[Picture], Result]
) -> Iterator[tuple[Path, Frame, Result]]:
    for source, frame in frames:
        result = replace(step(frame.picture), frame=frame.index, time=frame.time, position=frame.position)
        yield source, frame, replace(result, source=str(source))


def _report(
    results: Iterable[tuple[Path, Frame, Result]],
    total: int,
    annotations: Annotations | None,
    video: Path | None,
) -> None:
    with ExitStack() as stack:
        file = None
        if video:
            from edgesight.cli.video_file import VideoFile

            try:
                file = stack.enter_context(closing(VideoFile(video)))
            except OSError as error:
                raise EdgesightError(f"{video}: {error.strerror}") from None
        bar = ProgressBar(results, total=total or None, unit=" frames", leave=False, disable=None)
        for source, frame, result in bar:
            say(to_json(result))
            if annotations:
                name = source.name if is_picture(source) else f"{source.stem}-{frame.index:06d}.jpg"
                annotations.save(Path(name), frame.picture, result.findings)
            if file:
                file.add(frame, partial(Canvas.findings, findings=result.findings))
