"""`python -m benchmarks.doze`: what dozing costs, in late events and in brief visits that are missed."""

import random
import statistics
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import click

from benchmarks import clips
from benchmarks.rig import Rig
from edgesight.cameras.sources.files import read_frames
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE, Daemon
from tests.support.rtsp import RtspCamera
from tests.support.samples import SSD, sample
from tests.support.system import tool

RATE, KEY_FRAME_SECONDS = 10, 2
FIRST_FRAME = 70  # of VISITS, with someone well in view
VISITS, GAP_SECONDS = 10, 10
LENGTHS = (1.0, 1.5, 2.0)
STREAMS = {
    "clean": ["-crf", "23"],
    "noisy, at a constant rate": [
        *("-vf", "noise=alls=8:allf=t", "-x264-params", "nal-hrd=cbr"),
        *("-b:v", "1M", "-minrate", "1M", "-maxrate", "1M", "-bufsize", "100k"),
    ],
}
PEOPLE = {"labels": ["person"]}


@click.command()
def main():
    """Someone appears in an empty room ten times, at random moments between the key frames."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rig = Rig(folder)
        for stream, options in STREAMS.items():
            click.echo(f"A {stream} stream, with a key frame every {KEY_FRAME_SECONDS} s:")
            for seconds in LENGTHS:
                clip = brief_visits(folder / "visits.mkv", seconds, options)
                awake, dozing = (
                    len(_starts(rig.play(clip, True, doze=on, **PEOPLE).events)) for on in (False, True)
                )
                click.echo(f"  visits of {seconds} s: {awake} found awake, and {dozing} dozing")
            delays, errors = live_delays(folder, brief_visits(folder / "visits.mkv", 3, options))
            click.echo(
                f"  live, {len(delays)} starts came {statistics.mean(delays):.1f} s later on average and "
                f"{max(delays):.1f} s at most; their `time` differed by {max(errors):.1f} s at most"
            )


def brief_visits(path, seconds, options):
    frames = islice(read_frames(sample(clips.VISITS)), FIRST_FRAME + round(seconds * RATE))
    empty, *rest = (frame.picture.rgb() for _, frame in frames)
    size, keys = f"{empty.shape[1]}x{empty.shape[0]}", KEY_FRAME_SECONDS * RATE
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", str(RATE), "-i", "-"]
    video = [*clips.H264, "-bf", "0", "-g", str(keys), "-sc_threshold", "0", *options]
    chance = random.Random(1)
    with subprocess.Popen(
        [tool("ffmpeg"), "-v", "error", "-y", *raw, *video, path], stdin=subprocess.PIPE
    ) as ffmpeg:
        for visit in [rest[FIRST_FRAME - 1 :]] * VISITS + [[]]:
            for pixels in [empty] * (GAP_SECONDS * RATE + chance.randrange(keys)) + visit:
                ffmpeg.stdin.write(pixels.tobytes())
    return path


def live_delays(folder, clip):
    """Two cameras read one RTSP stream. For each visit, how much later the dozing one's `start` arrived."""
    with Broker() as broker, Subscriber(broker.port) as subscriber, RtspCamera(folder, clip) as camera:
        cameras = {
            name: {"source": camera.url, "doze": name == "dozing", **PEOPLE} for name in ("awake", "dozing")
        }
        with Daemon(folder, broker.port, models={"m": {"path": sample(SSD)}}, cameras=cameras):
            time.sleep(VISITS * (GAP_SECONDS + 3 + KEY_FRAME_SECONDS / 2) + GAP_SECONDS / 2)
        awake, dozing = (
            [got for got in subscriber.received(f"{BASE}/{name}/event") if got.json["type"] == "start"]
            for name in cameras
        )
    pairs = list(zip(awake, dozing, strict=True))
    return [b.arrived - a.arrived for a, b in pairs], [abs(b.json["time"] - a.json["time"]) for a, b in pairs]


def _starts(events):
    return [event for event in events if event["type"] == "start"]


if __name__ == "__main__":
    main()
