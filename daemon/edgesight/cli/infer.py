"""`infer`: a model on files, folders and URLs, with no tracking."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm.contrib.logging import logging_redirect_tqdm

from edgesight.cameras.frame import Frame
from edgesight.cameras.sources.listing import printable
from edgesight.cli import exit_at_once
from edgesight.cli.annotations import Annotations
from edgesight.cli.infer_summary import Changes, Tally, describe
from edgesight.cli.inputs import URL, FileInput, Opened, files_of
from edgesight.cli.options import PATH, config_option, load_or_default, model_option, reading_options
from edgesight.cli.output import say
from edgesight.config.loading import choose_model
from edgesight.drawing import Canvas
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import WORD_DETECTOR
from edgesight.plumbing.progress import ProgressBar
from edgesight.values.results import Result, to_json

if TYPE_CHECKING:
    from edgesight.cli.url_input import UrlInput


@click.command(short_help="Run a model on pictures, videos, folders or URLs.")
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
    "--annotate", type=PATH, metavar="DIR", help="Save each picture or video there, with its findings drawn."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too.")
@click.option(
    "--optimize/--no-optimize", default=None, help="Allow checked rewrites of the graph. Default: on."
)
@reading_options
@config_option
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
def infer(
    model: str | None,
    annotate: Path | None,
    as_json: bool,
    config_path: Path | None,
    sources: tuple[str, ...],
    **keys: Any,
) -> None:
    """Run a model on pictures, videos, folders, or URLs of pictures, videos and live streams.

    On a terminal it prints a summary, and into a pipe or a file, a JSON line for each frame. Ctrl-C ends a
    stream. A source that can't be read is reported, the others are still done, and the exit code is 2.
    """
    config = load_or_default(config_path)
    predictor = Predictor(*choose_model(model, config, keys), config)
    faults: list[EdgesightError] = []
    inputs = [each for source in sources for each in _inputs_of(source, faults)]
    files = [each.path for each in inputs if isinstance(each, FileInput)]
    annotations = Annotations(annotate, files) if annotate else None
    with closing(Run(predictor, annotations, faults, as_json or not sys.stdout.isatty())) as run:
        run.do_all(inputs)
    if not run.as_json:
        for line in run.total.closing_lines(run.saved, annotate):
            _say(line)
    if faults:
        kind = InputError if any(isinstance(fault, InputError) for fault in faults) else EdgesightError
        raise kind("\n".join(map(str, faults)))
    if run.is_live:
        exit_at_once()


def _inputs_of(source: str, faults: list[EdgesightError]) -> list[FileInput | UrlInput]:
    if not URL.match(source):
        return [*files_of(Path(source), faults)]
    from edgesight.cli.url_input import UrlInput

    return [UrlInput(source)]


def _say(line: str) -> None:
    say(printable(line))


class Run:
    """Takes each input's frames through the model, and prints and draws the results."""

    def __init__(
        self,
        predictor: Predictor,
        annotations: Annotations | None,
        faults: list[EdgesightError],
        as_json: bool,
    ) -> None:
        self.as_json, self.total = as_json, Tally()
        self.saved: list[Path] = []
        self.is_live = False  # the latest input is a stream
        self._predictor, self._annotations, self._faults = predictor, annotations, faults
        self._is_busy = self._is_interrupted = False
        self._bar = ProgressBar(disable=True)
        self._is_started = False

    def do_all(self, inputs: list[FileInput | UrlInput]) -> None:
        """Run every input. Ctrl-C and SIGTERM end a stream, and at other times raise KeyboardInterrupt."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)
        total = sum(each.length.frames for each in inputs)
        self._bar = ProgressBar(total=total or None, unit=" frames", leave=False, disable=None)
        try:
            with logging_redirect_tqdm(tqdm_class=ProgressBar):
                for each in inputs:
                    with ExitStack() as stack:
                        self._do(each, stack)
        except KeyboardInterrupt:
            if not self.is_live:
                raise

    def close(self) -> None:
        """Take the progress bar away, and stop the model."""
        self._bar.close()
        if self._is_started:
            self._predictor.close()

    def _wait_for_model(self) -> None:
        """Start the model at its first frame, so that a wrong source gets its error at once."""
        if not self._is_started:
            self._predictor.start()
            self._is_started = True
        self._predictor.wait_ready()

    def _do(self, given: FileInput | UrlInput, stack: ExitStack) -> None:
        self.is_live = False
        try:
            opened = stack.enter_context(given.open())
        except InputError as error:
            self._faults.append(error)
            return
        self.is_live = opened.is_live
        if opened.is_live:  # else its first frame would go stale while the model starts
            self._wait_for_model()
        total = (self._bar.total or 0) + opened.length.frames - given.length.frames
        self._bar.total = total if opened.length.frames else None
        stack.callback(opened.frames.close)
        tally, changes, video = Tally(), Changes(), None
        stack.callback(self._sum_up, opened, tally)
        for frame in self._frames(opened):
            self._wait_for_model()
            with self._uninterrupted():
                result = self._predict(given.source, frame)
                if self._annotations and opened.is_picture:
                    self.saved.append(self._annotations.save(given.name, frame.picture, result.findings))
                elif self._annotations:
                    if video is None:
                        video = self._annotations.open_video(given.name, opened.length.fps)
                        stack.callback(self._uninterrupted()(video.close))
                        self.saved.append(video.path)
                    video.add(frame, partial(Canvas.findings, findings=result.findings))
                if self.as_json:
                    _say(to_json(result))
                elif opened.is_picture:
                    _say(f"{given.source}: {describe(result)}")
                elif opened.is_live and changes.is_news(result):
                    _say(f"{result.position:7.1f} s  {describe(result)}")
                tally.add(result)
                self.total.add(result)
                self._bar.update()

    def _frames(self, opened: Opened) -> Iterator[Frame]:
        """Yield an input's frames. A fault in them is recorded, and ends only that input."""
        try:
            yield from opened.frames
        except EdgesightError as error:
            self._faults.append(error)

    def _predict(self, source: str, frame: Frame) -> Result:
        result = self._predictor.predict(frame.picture)
        return replace(result, source=source, frame=frame.index, time=frame.time, position=frame.position)

    def _sum_up(self, opened: Opened, tally: Tally) -> None:
        if tally.frames and not (self.as_json or opened.is_picture):
            _say("\n".join(tally.video_lines()))

    @contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """Holds a first Ctrl-C back, so that a file is whole and has the frames that were printed."""
        was_interrupted, self._is_busy = self._is_interrupted, True
        try:
            yield
        finally:
            self._is_busy = False
        if self._is_interrupted and not was_interrupted:
            raise KeyboardInterrupt

    def _interrupt(self, *_: object) -> None:
        is_held, self._is_interrupted = self._is_busy and not self._is_interrupted, True
        if not is_held:
            raise KeyboardInterrupt
