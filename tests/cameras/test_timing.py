import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import FrameQueue, Offline, Online
from edgesight.cameras.timing import BEHIND_SECONDS, FileTimeline, LiveTimeline, Sampler, StreamMonitor


def kept(fps, positions):
    sampler = Sampler(fps)
    return [position for position in positions if sampler.is_due(position) and not sampler.keep(position)]


def live_positions(arrivals_and_timestamps):
    now = 0.0
    timeline = LiveTimeline(lambda: now)
    for now, timestamp in arrivals_and_timestamps:  # noqa: B007
        yield timeline.advance(timestamp)


@given(st.floats(0.5, 60), st.sampled_from([5, 10, 12.5, 25, 29.97, 60]))
def test_the_rate_kept_is_the_lower_of_fps_and_the_sources(fps, rate):
    count = len(kept(fps, [round(i / rate, 3) for i in range(round(rate * 20))]))
    assert count == pytest.approx(20 * min(fps, rate), abs=2, rel=0.01)


def test_a_jittery_camera_that_runs_at_fps_keeps_its_frames():
    jitter = random.Random(0)
    assert len(kept(5, [i / 5 + jitter.uniform(-0.02, 0.02) for i in range(500)])) >= 498


def test_a_gap_is_not_made_up_with_a_burst():
    assert kept(1, [0, 9, 9.1, 9.2, 9.3]) == [0, 9]


@given(st.lists(st.floats(-1e6, 1e6), min_size=2))
def test_positions_never_go_back_whatever_the_timestamps(timestamps):
    timeline = FileTimeline()
    for positions in (map(timeline.advance, timestamps), live_positions(enumerate(timestamps))):
        assert all(0 <= first <= second for first, second in pairwise(positions))


def test_live_frames_that_arrive_in_a_burst_keep_the_cameras_spacing():
    positions = live_positions([(1.0, 70.0), (1.5, 70.1), (1.5, 70.2), (1.5, 70.3)])
    assert list(positions) == pytest.approx([1.0, 1.1, 1.2, 1.3], abs=0.005)


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_a_jump_of_the_cameras_clock_is_not_followed(jump):
    positions = live_positions([(1.0, 0.0), (1.1, jump), (1.2, jump + 0.1)])
    assert list(positions) == pytest.approx([1.0, 1.1, 1.2])


@given(st.floats(0.1, 10), st.sampled_from([1, 5, 30]))
def test_a_clock_at_the_wrong_rate_is_followed(speed, rate):
    positions = list(live_positions((1 + i / rate, speed * i / rate) for i in range(20 * rate)))
    settled = range(10 * rate, 19 * rate)
    assert all(positions[i + rate] - positions[i] == pytest.approx(1, abs=0.2) for i in settled)


def test_the_burst_after_a_long_stall_is_as_old_as_it_is():
    burst = [(31 + i / 1000, i) for i in range(1, 31)]
    assert list(live_positions([(1.0, 0), *burst])) == pytest.approx(range(1, 32), abs=0.05)


def test_only_repeated_skips_are_a_problem_and_only_for_a_while():
    now = 0.0
    monitor = StreamMonitor(lambda: now)
    for is_late in (True, True, False):
        monitor.record(is_late=is_late)
    assert not monitor.is_behind
    monitor.record(is_late=True)
    assert (monitor.is_behind, monitor.skipped) == (True, 3)
    now = BEHIND_SECONDS
    assert not monitor.is_behind


def test_news_that_nobody_collects_is_bounded_and_stays_in_step():
    frame_queue = FrameQueue(keeps_every_frame=False)
    for index in range(100):
        for item in (Online(), Frame(None, index, 0, 0), Offline(str(index))):
            frame_queue.put(item)
    items = list(iter(lambda: frame_queue.take(0), None))
    news = [type(item) for item in items if not isinstance(item, Frame)]
    assert len(items) < 20
    assert news == [Online, Offline] * (len(news) // 2)
    assert items[-1] == Offline("99")
