"""Records all that the daemon publishes for the sample clips. Two recordings of one behaviour are equal.

Only the command and its topics are used, so the same script records any release.
"""

import hashlib
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import click

from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE, Daemon
from tests.support.samples import BIRDS, SSD, sample

CLIPS = ("one_by_one.mp4", "pets09_s2l1.avi", "tud_campus.mp4", "cars_from_above.mp4", "bottles.mp4")
DETECTORS = {"ssd": SSD, "yolov8n": "yolov8n_416_int8.tflite"}
OTHER_TASKS = {
    "classifier": BIRDS,
    "pose": "movenet_single_pose_lightning_ptq.tflite",
    "segmentation": "deeplabv3_257_float_metadata.tflite",
}
PLACES = {
    "zones": {"right": {"polygon": [[0.55, 0.3], [1, 0.3], [1, 1], [0.55, 1]]}},
    "lines": {"middle": {"start": [0.5, 1], "end": [0.5, 0]}},
}
SETTINGS = {"defaults": {}, "every-frame": {"fps": 0}, "no-motion": {"fps": 2, "motion": False}}
VARYING = ("id", "time", "age", "inference_ms", "since")


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def main(folder):
    """Write a file to FOLDER for each clip, model and setting. Compare two folders with `diff -r`."""
    folder.mkdir(parents=True, exist_ok=True)
    runs = {
        f"{Path(clip).stem}-{name}-{setting}": (clip, model, PLACES | keys)
        for clip in CLIPS
        for name, model in DETECTORS.items()
        for setting, keys in SETTINGS.items()
    } | {f"tud_campus-{task}": ("tud_campus.mp4", model, {}) for task, model in OTHER_TASKS.items()}
    for name, run in runs.items():
        lines = describe(record(*run))
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
        click.echo(f"{name}: {len(lines)} messages")


def record(clip, model, keys):
    """A camera's messages. One thread and no rewrite make the model's answers repeatable."""
    tables = {
        "models": {"m": {"path": sample(model), "backends": ["xnnpack"], "threads": 1, "optimize": False}},
        "cameras": {"cam": {"source": sample(clip), "realtime": False, **keys}},
    }
    with tempfile.TemporaryDirectory() as folder, Broker() as broker, Subscriber(broker.port) as subscriber:
        daemon = Daemon(Path(folder), broker.port, **tables).start()
        assert daemon.wait(3600) == 0, daemon.log
        subscriber.catch_up()
        return subscriber.received(f"{BASE}/cam/#")


def describe(messages):
    """A line for each, by topic. Track ids are numbered as they appear, and clock times are left out."""
    numbers = defaultdict(lambda: len(numbers))

    def repeatable(fields):
        track = {"track": numbers[fields["track"]]} if fields.get("track") else {}
        return {key: value for key, value in fields.items() if key not in VARYING} | track

    def text(message):
        if "/snapshot/" in message.topic:
            return hashlib.sha256(message.payload).hexdigest()
        if message.payload.startswith(b"{"):
            return json.dumps(json.loads(message.payload, object_hook=repeatable))
        return message.text

    return [f"{each.topic} {text(each)}" for each in sorted(messages, key=lambda each: each.topic)]


if __name__ == "__main__":
    main()
