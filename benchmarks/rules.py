"""`python -m benchmarks.rules`: the time that zones take, as zones and objects grow. No model runs."""

import math
import time

import click
import numpy as np

from edgesight.cameras.frame import Frame, RgbPicture
from edgesight.config.schema import CameraConfig, ZoneConfig
from edgesight.pipeline.judging.rules import RuleParameters, Rules
from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Observation, Track
from edgesight.values.results import Detection

FRAMES, RATE = 100, 5
SIZES = ((5, 10), (50, 10), (5, 100), (50, 100))


def seconds_a_frame(zones, objects):
    """Each zone is half of the frame, and each object swings in and out of many."""
    halves = np.linspace(0, 0.5, zones)
    tables = {
        f"{x}": ZoneConfig(polygon=((x, 0), (x + 0.5, 0), (x + 0.5, 1), (x, 1)), dwell=2) for x in halves
    }
    rules, parameters = Rules(CameraConfig(source="", zones=tables), RuleParameters()), TrackerParameters()
    picture = RgbPicture(np.zeros((48, 64, 3), np.uint8))

    def seen(number, now):
        x = 0.5 + 0.4 * math.sin(number + now / 3)
        return Observation(Detection("person", 0, 0.9, (x - 0.02, 0.4, x + 0.02, 0.5)), 0.5, parameters)

    tracks, spent = [Track(seen(n, 0).detection.box, 0, 4 / 3, parameters) for n in range(objects)], 0.0
    for index in range(FRAMES):
        now = index / RATE
        for number, track in enumerate(tracks):
            track.id = str(number)
            track.predict(now, 1.0, (0.0, 0.0))
            track.update(seen(number, now))
        began = time.process_time()
        started = [] if index else tracks
        rules.update(Frame(picture, index, now, now), 1 / RATE, started, tracks)
        rules.pending(now)
        rules.counts()
        spent += time.process_time() - began
    return spent / FRAMES


@click.command()
def main():
    """Exits 1 if the time grows faster than zones times objects."""
    times = {size: min(seconds_a_frame(*size) for _ in range(3)) for size in SIZES}
    shares = {
        size: each / times[SIZES[0]] / (math.prod(size) / math.prod(SIZES[0])) for size, each in times.items()
    }
    for (zones, objects), each in times.items():
        share = shares[zones, objects]
        click.echo(
            f"{zones} zones, {objects} objects: {each * 1000:.2f} ms a frame, {share:.2f} of linear growth"
        )
    raise SystemExit(int(shares[SIZES[-1]] > 1))


if __name__ == "__main__":
    main()
