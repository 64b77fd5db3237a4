"""`replay`: a recording through a camera's pipeline, with its events, a summary, a table and a video."""

import csv
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain, count
from pathlib import Path
from typing import Any, get_args

import click
from tqdm.contrib.logging import logging_redirect_tqdm

from edgesight.cameras.frame import Frame
from edgesight.cli.options import PATH, config_option, load_or_default
from edgesight.config.schema import CameraConfig, Config, LineConfig
from edgesight.device.state import Feed
from edgesight.errors import InputError
from edgesight.pipeline.replay import Replay
from edgesight.plumbing.progress import ProgressBar
from edgesight.values.results import UNKNOWN, Direction, Report, to_json, to_plain

COLUMNS = (
    "seq", "position", "frame", "camera", "type", "track", "label", "score", "x0", "y0", "x1", "y1",
    "zone", "line", "direction", "reason", "refine", "class", "name", "duration", "arrived", "source",
    "picture", "state", "previous",
)  # fmt: skip
# What a spreadsheet would read as a formula, or as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"(?is)\s*(?:[=+\-@].*|[\d.,:/%\s-]+(?:e[+-]?\d+)?|true|false)|[\t\r].*")
Reports = Iterator[tuple[Frame | None, Report]]
PROGRESS = "{percentage:3.0f}%|{bar}| {n:.0f} of {total:.0f} s [{elapsed}<{remaining}]"


@click.command(short_help="Try a camera's settings on a recording.")
@click.argument("clip")
@click.option(
    "-m", "--model", metavar="M", help="A model's file, or a name from `models list`. Default: the camera's."
)
@click.option("--label", "labels", multiple=True, metavar="L", help="Track only this. May be repeated.")
@config_option
@click.option("--camera", metavar="NAME", help="Whose settings to use. Default: the config's only camera.")
@click.option("--video", type=PATH, metavar="OUT.mp4", help="Write the clip with tracks and counts drawn.")
@click.option("--csv", "table", type=PATH, metavar="OUT.csv", help="Write the events as a table too.")
@click.option("--results", type=PATH, metavar="OUT.jsonl", help="Write each frame's result.")
@click.option("--seed", type=int, metavar="N", help="Give tracks the same ids on every run.")
def replay(
    clip: str,
    model: str | None,
    labels: tuple[str, ...],
    config_path: Path | None,
    camera: str | None,
    seed: int | None,
    **outputs: Path | None,
) -> None:
    """Run a video, or a folder of pictures, through a camera's whole pipeline in place of its source.

    Events go to standard output as JSON lines, and a summary to standard error. It needs no broker, and
    touches no saved state. With no -c, it uses the defaults.
    """
    config = load_or_default(config_path)
    run = Replay(clip, config, camera, seed, keys={"model": model, "labels": labels or None})
    inputs = [Path(each) for each in (clip, config_path, model) if each]
    check_outputs([path for path in outputs.values() if path], inputs)
    summary = Summary(run.camera)
    try:
        with ExitStack() as stack:
            reports = stack.enter_context(closing(run.reports()))
            _play(run, _saving_pictures(reports, run, config, stack), summary, stack, **outputs)
    finally:
        if summary.frames:
            click.echo("\n".join(summary.lines()), err=True)


def _saving_pictures(reports: Reports, run: Replay, config: Config, stack: ExitStack) -> Reports:
    """In a subfolder, so that they can't push out the daemon's."""
    if config.pictures is None:
        return reports
    from edgesight.pictures.archive import PictureArchive

    archive = PictureArchive(config, "replay")
    stack.callback(archive.close, None)
    return (
        (frame, archive.take(Feed(run.name, is_lossless=True), frame, report)) for frame, report in reports
    )


def _play(
    run: Replay,
    reports: Reports,
    summary: "Summary",
    stack: ExitStack,
    video: Path | None,
    table: Path | None,
    results: Path | None,
) -> None:
    first = next(reports)  # a bad model or label is refused before any file is replaced
    rows = lines = writer = None
    if table:  # the byte order mark is how Excel knows UTF-8
        rows = csv.DictWriter(stack.enter_context(table.open("w", encoding="utf-8-sig", newline="")), COLUMNS)
        rows.writeheader()
    if results:
        lines = stack.enter_context(results.open("w", encoding="utf-8"))
    if video:
        from edgesight.cli.replay_video import ReplayVideo

        writer = stack.enter_context(closing(ReplayVideo(video, run.camera)))
    total = run.duration()
    bar = stack.enter_context(
        ProgressBar(total=total, bar_format=PROGRESS if total else None, leave=False, disable=None)
    )
    stack.enter_context(logging_redirect_tqdm(tqdm_class=ProgressBar))

    numbers = count(1)
    for frame, report in chain([first], reports):
        summary.add(report)
        for event in report.events:
            fields = {"seq": next(numbers), "device": run.device, "camera": run.name} | to_plain(event)
            ProgressBar.write(to_json(fields))
            sys.stdout.flush()
            if rows:
                rows.writerow(_row(fields, summary.last_frame))
        if lines and report.result:
            lines.write(f"{to_json(report.result)}\n")
        if frame:
            bar.update(min(frame.position, total or frame.position) - bar.n)
            if writer:
                writer.add(frame, report, summary.crossings)


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Raises InputError for an output that has no folder, or would replace an input or another output."""
    for number, path in enumerate(outputs):
        if not path.parent.is_dir():
            raise InputError(f"{path}: its folder doesn't exist")
        for other in [*inputs, *outputs[:number]]:
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise InputError(
                    f"{path}: that file is in use as {'an input' if other in inputs else 'another output'}"
                )


def _row(event: Mapping[str, Any], frame: int) -> dict[str, Any]:
    cells = {key: value for key, value in event.items() if key in COLUMNS} | {"frame": frame}
    cells |= dict(zip(("x0", "y0", "x1", "y1"), event["box"], strict=True))
    if classes := event.get("classes"):
        cells["class"] = classes[0]["label"]
    return {key: as_text(value) if isinstance(value, str) else value for key, value in cells.items()}


def as_text(cell: str) -> str:
    """With an apostrophe first, if a spreadsheet would otherwise take it for anything but text."""
    return f"'{cell}" if _NOT_TEXT.fullmatch(cell) else cell


class Summary:
    """The totals of a replay so far."""

    def __init__(self, camera: CameraConfig) -> None:
        self.frames = self.last_frame = self._inferences = 0
        self.crossings: dict[str, Counter[str]] = {line: Counter() for line in camera.lines}  # by direction
        self._visits: dict[str, Counter[str]] = {zone: Counter() for zone in camera.zones}  # by label
        self._lines = camera.lines
        self._states: dict[str, list[str]] = {name: [] for name in camera.states}
        self._dropped: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tracks: Counter[str] = Counter()
        self._classes: Counter[str] = Counter()
        self._seconds, self._model = 0.0, ""

    def add(self, report: Report) -> None:
        """Count a report's frame, inferences and events."""
        if report.frame is not None:
            self.frames, self.last_frame, self._seconds = (
                self.frames + 1,
                report.frame,
                report.position or 0.0,
            )
        self._inferences += report.inferences
        if report.result:
            self._model = f", by {report.result.model} on {report.result.backend}"
        if report.steady_class:
            self._classes[report.steady_class] += 1
        for key, label, *_ in report.dropped:
            self._dropped[key][label] += 1
        for event in report.events:
            if event.type == "start":
                self._tracks[event.label] += 1
            elif event.type == "enter" and event.zone:
                self._visits[event.zone][event.label] += 1
            elif event.state:
                self._states[event.state].append(event.label)
            elif event.line and event.direction:
                self.crossings[event.line][event.direction] += 1

    def lines(self) -> Iterator[str]:
        """The totals, for printing."""
        yield f"Frames analysed: {self.frames}, over {self._seconds:.1f} s"
        yield f"Inferences: {self._inferences}{self._model}"
        yield f"Classes: {_totals(self._classes)}" if self._classes else f"Tracks: {_totals(self._tracks)}"
        for zone, visits in self._visits.items():
            yield f"Visits to zone {zone}: {_totals(visits)}"
        for line, crossings in self.crossings.items():
            yield f"Crossings of line {line}: {describe_crossings(self._lines[line], crossings)}"
        for name, answers in self._states.items():
            last = answers[-1] if answers else UNKNOWN
            yield f"State {name}: {last}, after {max(len(answers) - 1, 0)} changes"
        for key, labels in sorted(self._dropped.items()):
            yield f"Detections dropped by {key}: {_totals(labels)}"
        if not self._dropped:
            yield "Detections dropped by filters: 0"


def describe_crossings(line: LineConfig, crossings: Counter[str]) -> str:
    """A line's totals in words. With names for its directions, their difference means something too."""
    ways = [f"{crossings[way]} {line.name_of(way) or way.replace('_', ' ')}" for way in get_args(Direction)]
    net = crossings["left_to_right"] - crossings["right_to_left"]
    return ", ".join([*ways, f"net {net}"] if line.names else ways)


def _totals(counts: Counter[str]) -> str:
    parts = ", ".join(f"{label}: {number}" for label, number in counts.most_common())
    return f"{counts.total()} ({parts})" if parts else "0"
