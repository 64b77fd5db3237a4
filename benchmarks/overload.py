"""`python -m benchmarks.overload`: a 1080p RTSP camera, and half the CPU that decoding it needs."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

import click

from benchmarks import clips
from benchmarks.rig import Rig
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE, Daemon
from tests.support.rtsp import RtspCamera
from tests.support.samples import SSD, sample
from tests.support.throttle import throttled

CLIP_SECONDS, RATE, KEY_FRAME_SECONDS = 20, 25, 2
RESULTS = f"{BASE}/yard/result"


@click.command()
@click.option("--seconds", default=300, show_default=True)
def main(seconds):
    """Lag is taken from each result's frame number and its arrival, not from the daemon's own clock."""
    with tempfile.TemporaryDirectory() as name, Broker() as broker, Subscriber(broker.port) as subscriber:
        folder = Path(name)
        clip = clips.still_1080p(folder, CLIP_SECONDS)
        needed = Rig(folder).baseline("decode_only.py", clip) / CLIP_SECONDS
        with RtspCamera(folder, clip) as camera:
            cameras = {"yard": {"source": camera.url, "motion": False}}
            with Daemon(folder, broker.port, models={"m": {"path": sample(SSD)}}, cameras=cameras) as daemon:
                unhindered = subscriber.wait_count(RESULTS, 50, seconds=120)
                with throttled(daemon.process.pid, needed / 2):
                    time.sleep(seconds)
                    stats = subscriber.received(f"{BASE}/stats")[-1].json
        results = subscriber.received(RESULTS)[len(unhindered) :]

    first_taken = min(got.json["time"] - got.json["frame"] / RATE for got in unhindered)
    taken = [first_taken + got.json["frame"] / RATE for got in results]
    lag = max(got.arrived - at for got, at in zip(results, taken, strict=True))
    oldest = max(later.arrived - at for (_, at), (later, _) in pairwise(zip(results, taken, strict=True)))
    error = max(abs(got.json["time"] - at) for got, at in zip(results, taken, strict=True))
    click.echo(f"Decoding needs {needed:.0%} of a core. With half, {len(results)} results in {seconds} s:")
    click.echo(f"longest lag of a result {lag:.1f} s; `time` was out by {error:.2f} s at most")
    click.echo(f"oldest that the latest result became {oldest:.1f} s; target {KEY_FRAME_SECONDS + 2} s")
    click.echo(stats["health"].get("problem"))
    if oldest > KEY_FRAME_SECONDS + 2:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
