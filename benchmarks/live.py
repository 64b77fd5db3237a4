"""Rows whose cameras play in real time: delay, memory, and ten cameras against one."""

import statistics

from benchmarks import clips
from benchmarks.clips import VISITS
from benchmarks.figure import Figure
from tests.support.rtsp import RtspCamera
from tests.support.samples import sample

SECONDS = 15  # the first person comes in after 6
MANY = 10
MEGABYTES = {"form": "{:.0f}", "unit": "MB"}


def delay(rig, optimize):
    clip = clips.visits_1080p(rig.folder, SECONDS)
    run = rig.play(clip, optimize, fps=0, motion=False, realtime=True)
    invokes = [result.json["inference_ms"] / 1000 for result in run.results]
    waits = [got.arrived - got.json["time"] - took for got, took in zip(run.results, invokes, strict=True)]
    share = statistics.quantiles(waits, n=20)[-1] / statistics.median(invokes)
    yield Figure("Decoded 1080p frame to subscriber, 95th percentile, less invoke, ÷ invoke", share, most=0.5)


def memory(rig, optimize):
    warm = rig.watch(_files(1), optimize, SECONDS)
    yield Figure("Memory, one camera at 768x432", _settled_mb(warm), most=85, **MEGABYTES)
    yield Figure("… at its peak", max(warm.memory_mb), **MEGABYTES)
    first = rig.watch(_files(1), optimize, SECONDS, first_start=True)
    yield Figure("… at its peak, on a first start with an empty cache", max(first.memory_mb), **MEGABYTES)


def clip_memory(rig, optimize):
    camera = {"source": str(clips.visits_1080p(rig.folder, 2 * SECONDS)), "loop": True}
    plain, filmed = (
        max(rig.watch([camera], optimize, 2 * SECONDS, tables={"pictures": {"clips": on}}).memory_mb)
        for on in (False, True)
    )
    yield Figure("Memory that clips add to a 1080p camera's peak", filmed - plain, most=20, **MEGABYTES)


def ten_files(rig, optimize):
    one, many = (rig.watch(_files(count), optimize, SECONDS) for count in (1, MANY))
    yield from _scaling("files", one, many)


def ten_streams(rig, optimize):
    one, many = (_watch_streams(rig, optimize, count) for count in (1, MANY))
    yield from _scaling("RTSP streams", one, many)


def _files(count):
    return [{"source": str(sample(VISITS)), "loop": True, "labels": ["person"]}] * count


def _watch_streams(rig, optimize, count):
    with RtspCamera(rig.folder, sample(VISITS)) as camera:
        return rig.watch([{"source": camera.url}] * count, optimize, SECONDS)


def _scaling(sources, one, many):
    yield Figure(f"Ten {sources}: CPU ÷ one's", many.cpu_seconds / one.cpu_seconds, most=MANY, form="{:.1f}")
    further = (_settled_mb(many) - _settled_mb(one)) / (MANY - 1)
    yield Figure("… memory for each further camera", further, most=15, form="{:.1f}", unit="MB")


def _settled_mb(run):
    last_third = run.memory_mb[len(run.memory_mb) * 2 // 3 :]
    return statistics.median(last_third)
