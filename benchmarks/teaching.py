"""`python -m benchmarks.teaching`: accuracy on real parking spaces across days, and what teaching costs."""

import csv
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import cv2
import numpy as np
import tomli_w

import edgesight
from benchmarks.usage import Measured
from edgesight.cameras.frame import cut
from edgesight.plumbing import downloads
from edgesight.plumbing.files import record_checksum
from edgesight.teaching.training import teach
from tests.support.broker import Broker, Subscriber
from tests.support.system import EDGESIGHT, wait_for
from tests.teaching.doors import door, write_doors

EXAMPLES = 5
STATES = 20
EXAMPLES_OF_A_FULL_MODEL = 13  # of each answer; with more, a model is no larger


def read_spaces():
    """Crops by day, and then by state. PKLot has no pinned download."""
    folder = (downloads.mirror_folder() or Path()) / "parking"
    if not folder.is_dir():
        raise click.ClickException("no parking folder under EDGESIGHT_MIRROR")
    days, frames = defaultdict(lambda: defaultdict(list)), {}
    with (folder / "spaces.csv").open() as file:
        for row in csv.DictReader(file):
            if row["frame"] not in frames:
                frames[row["frame"]] = cv2.imread(str(folder / row["frame"]))[..., ::-1]
            box = [float(row[key]) for key in ("x0", "y0", "x1", "y1")]
            days[row["frame"][:10]][row["state"]].append(cut(frames[row["frame"]], box))
    return days


def write_classes(folder, classes):
    for label, crops in classes.items():
        (folder / label).mkdir(parents=True)
        for number, crop in enumerate(crops):
            cv2.imwrite(str(folder / label / f"{number}.png"), crop[..., ::-1])
    return folder


def darkened(classes, noise, random):
    def darken(crop):
        return np.clip(0.3 * crop + random.normal(0, noise, crop.shape), 0, 255).astype(np.uint8)

    return {label: list(map(darken, crops)) for label, crops in classes.items()}


def balanced_accuracy(model, classes):
    """An answer of no class counts as wrong."""
    tops = {label: [(model(crop).classes or [None])[0] for crop in crops] for label, crops in classes.items()}
    return np.mean([np.mean([bool(top) and top.label == label for top in tops[label]]) for label in tops])


def across_days(days, folder, random):
    """Taught on each day that has enough of both states, and tested on all the others."""
    for day, states in days.items():
        if len(states) < 2 or min(map(len, states.values())) < EXAMPLES:
            continue
        chosen = {
            k: [v[n] for n in random.choice(len(v), EXAMPLES, replace=False)] for k, v in states.items()
        }
        teach(write_classes(folder / day, chosen), path := folder / f"{day}.tflite")
        others = {
            k: [crop for other in days if other != day for crop in days[other].get(k, ())] for k in states
        }
        tests = others, darkened(others, 0, random), darkened(others, 3, random)
        with edgesight.load(path, backend="xnnpack", threads=1) as model:
            yield day, *(balanced_accuracy(model, each) for each in tests)


def cpu_seconds(work):
    """Ours, and that of the workers which it starts and ends."""

    def total():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = total()
    work()
    return total() - began


def cost(crops, folder):
    def infer(count):
        with edgesight.load("mobilenet-small", backend="xnnpack", threads=1, optimize=False) as model:
            for number in range(count):
                model(crops[number % len(crops)])

    infer(1)
    start_up = cpu_seconds(lambda: infer(1))
    inference = (cpu_seconds(lambda: infer(1001)) - start_up) / 1000
    for classes, each in ((2, 5), (10, 10), (10, 100)):
        pictures = {
            f"class {n}": [crops[(n * each + k) % len(crops)] for k in range(each)] for n in range(classes)
        }
        source = write_classes(folder / f"{classes}x{each}", pictures)
        spent = (cpu_seconds(lambda: teach(source, folder / "out.tflite")) - start_up) / inference  # noqa: B023
        click.echo(
            f"{classes} classes of {each}: {spent:.0f} inferences, {spent / classes / each:.0f} a picture"
        )
    run, peak = (
        Measured(
            [*EDGESIGHT, "teach", source, "--force", "-o", folder / "out.tflite"], stdout=subprocess.DEVNULL
        ),
        0.0,
    )
    while run.process.poll() is None:
        peak = max(peak, run.memory_mb())
        time.sleep(0.1)
    click.echo(f"Its memory at the peak, with the worker: {peak:.0f} MB")


def memory_of_states(folder, examples=EXAMPLES_OF_A_FULL_MODEL):
    """The daemon's MB with one taught state and with twenty, each with a model of its own."""
    models = [folder / f"{number}.tflite" for number in range(STATES)]
    for number, path in enumerate(models):
        teach(write_doors(folder / f"doors {number}", examples, seed=1000 * number), path)
    return _memory_with(models[:1], folder / "one"), _memory_with(models, folder / "twenty")


def _memory_with(models, folder):
    """Once every state has answered. All but the first are stored as the page stores them."""
    states = {}
    (folder / "state").mkdir(parents=True)
    for number, model in enumerate(models[1:], 1):
        (own := folder / "state" / "taught" / f"{number:08x}").mkdir(parents=True)
        record_checksum(shutil.copyfile(model, own / "model-0.tflite"))
        states[f"door{number}"] = {"box": [0, 0, 1, 1], "classes": ["open", "closed"], "examples": own.name}
    cv2.imwrite(str(folder / "now.png"), door("open", 99)[..., ::-1])
    # A camera with no detector needs one state with a model of its own.
    first = {"door0": {"model": "first", "box": [0, 0, 1, 1]}}
    with Broker() as broker, Subscriber(broker.port) as subscriber:
        config = {
            "device": {"name": "d", "state_dir": "state"},
            "mqtt": {"host": "127.0.0.1", "port": broker.port, "stats_interval": 1},
            "models": {"first": {"path": str(models[0]), "optimize": False}},
            "cameras": {"c": {"source": "now.png", "loop": True, "model": "none", "states": first | states}},
        }
        (folder / "edgesight.toml").write_text(tomli_w.dumps(config))
        daemon = Measured(
            [*EDGESIGHT, "run", "-c", folder / "edgesight.toml"],
            env=os.environ | {"CACHE_DIRECTORY": str(folder / "cache")},
            stderr=subprocess.DEVNULL,
        )
        try:
            topics = [f"edgesight/d/c/state/{name}" for name in first | states]
            wait_for(lambda: all(subscriber.latest(topic) == "open" for topic in topics), 300)
            time.sleep(3)
            return daemon.memory_mb()
        finally:
            daemon.process.terminate()
            daemon.wait()


@click.command()
@click.option("--seed", default=0, show_default=True, help="Which five pictures are taught.")
@click.option("--cost/--no-cost", "with_cost", default=True)
@click.option("--states", "only_states", is_flag=True, help="Only the memory of twenty states against one.")
def main(seed, with_cost, only_states):
    """Cost is CPU time in inferences of the base, with the worker's start-up left out of both."""
    if only_states:
        for examples in (EXAMPLES, EXAMPLES_OF_A_FULL_MODEL):
            with tempfile.TemporaryDirectory() as name:
                one, twenty = memory_of_states(Path(name), examples)
            click.echo(
                f"{examples} examples of each answer: one state takes {one:.1f} MB, "
                f"and twenty {twenty - one:.1f} MB more"
            )
        return
    days = read_spaces()
    with tempfile.TemporaryDirectory() as name:
        for day, light, dark, noisy in across_days(days, Path(name), np.random.default_rng(seed)):
            click.echo(f"Taught on {day}: {light:.1%} on other days, {dark:.1%} dark, {noisy:.1%} with noise")
        if with_cost:
            cost(
                [crop for states in days.values() for crops in states.values() for crop in crops], Path(name)
            )


if __name__ == "__main__":
    main()
