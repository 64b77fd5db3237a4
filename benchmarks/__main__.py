"""Runs the rows, and prints them as a Markdown table."""

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import click
import pytest

from benchmarks import clips, cpu, live
from benchmarks.figure import middle
from benchmarks.rig import Rig, has_vnni
from edgesight.boards.system import default_threads

ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(cpu.visits, cpu.visit_clips, cpu.crowd, cpu.still, cpu.doze, cpu.doze_events),
        *(live.delay, live.memory, live.clip_memory, live.ten_files, live.ten_streams),
    )
}
LIBRARIES = ("ai-edge-litert", "av", "opencv-python-headless", "numpy")


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1), help="Runs of each row.")
def main(rows, repeats):
    """Measure the rows named, or all. Exits 1 if default settings miss a target. Use an idle machine."""
    click.echo(f"{hardware()}\n\n| Work | Defaults | `optimize = false` | Target |\n|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory(prefix="edgesight-benchmark-") as folder:
        rig = Rig(Path(folder))
        warm_caches(rig)
        for name in rows or ROWS:
            for default, plain in measure(ROWS[name], rig, repeats):
                mark = "" if default.holds else ", **missed**"
                click.echo(f"| {default.work} | {default.text}{mark} | {plain.text} | {default.target} |")
                missed |= not default.holds
    sys.exit(missed)


def measure(row, rig, repeats):
    """Each figure with defaults and with `optimize = false`. They take turns, as a machine's speed drifts."""
    runs = {True: [], False: []}
    for _ in range(repeats):
        rig.forget_baselines()
        for optimize, figures in runs.items():
            figures.append(list(row(rig, optimize)))
    return zip(*(map(middle, zip(*each, strict=True)) for each in runs.values()), strict=True)


def warm_caches(rig):
    """The rewrite, the backends' trials, their check on real frames, bytecode, and the files themselves."""
    for optimize in (True, False):
        rig.play(clips.visits_1080p(rig.folder, 4), optimize, fps=0, motion=False)


def hardware():
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"(?m)^(?:model name|Model)\s*: (.+)", info)
    features = "with VNNI" if has_vnni() else platform.machine()
    libraries = ", ".join(f"{library} {version(library)}" for library in LIBRARIES)
    return (
        f"{name[1] if name else 'CPU'} ({features}), {len(os.sched_getaffinity(0))} cores, "
        f"`threads = {default_threads()}`, load {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, {libraries}."
    )


if __name__ == "__main__":
    try:
        main(prog_name="scripts/benchmark")
    except pytest.skip.Exception as missing:  # how the tests' helpers tell of an absent tool or sample
        sys.exit(f"benchmark: {missing}")
