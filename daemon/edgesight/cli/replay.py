"""`replay`: a recording through a camera's pipeline, with its events, a summary, a table and a video."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain, count
from pathlib import Path
from typing import Any

import click
from tqdm.contrib.logging import logging_redirect_tqdm

from edgesight.cameras.frame import Frame
from edgesight.cli.options import PATH, config_option, load_or_default
from edgesight.cli.output import check_outputs, say
from edgesight.cli.replay_summary import Summary
from edgesight.config.schema import Config
from edgesight.device.state import Feed
from edgesight.pipeline.replay import Replay
from edgesight.plumbing.progress import ProgressBar
from edgesight.values.results import Report, to_json, to_plain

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
    """Save the events' pictures too, in a subfolder so that they can't push out the daemon's."""
    if config.pictures is None:
        return reports
    from edgesight.pictures.archive import PictureArchive

    archive = PictureArchive(config, "replay")
    stack.callback(archive.close, None)
    feed = Feed(run.name, is_lossless=True)
    return ((frame, archive.take(feed, frame, report)) for frame, report in reports)


def _play(
    run: Replay,
    reports: Reports,
    summary: Summary,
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
            say(to_json(fields))
            if rows:
                rows.writerow(_row(fields, summary.last_frame))
        if lines and report.result:
            lines.write(f"{to_json(report.result)}\n")
        if frame:
            bar.update(min(frame.position, total or frame.position) - bar.n)
            if writer:
                writer.add(frame, report, summary.crossings)


def _row(event: Mapping[str, Any], frame: int) -> dict[str, Any]:
    cells = {key: value for key, value in event.items() if key in COLUMNS} | {"frame": frame}
    cells |= dict(zip(("x0", "y0", "x1", "y1"), event["box"], strict=True))
    if classes := event.get("classes"):
        cells["class"] = classes[0]["label"]
    return {key: as_text(value) if isinstance(value, str) else value for key, value in cells.items()}


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would take for anything but text."""
    return f"'{cell}" if _NOT_TEXT.fullmatch(cell) else cell
