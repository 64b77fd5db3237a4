"""The tracker alone, on lists of boxes."""

import numpy as np
import pytest

from edgesight.results import Detection
from edgesight.tracking.track import Sighting
from edgesight.tracking.tracker import MOST_TRACKS, Tracker
from tests.pipeline.stage import standing


def sighting(x, score=0.9, label="person", shade=50, credit=None, **shape):
    detection = Detection(label, 0, score, standing(float(x), **shape))
    credit = score - 0.5 if credit is None else credit
    pixels = np.full((8, 8, 3), shade, np.uint8)
    return Sighting(detection, pixels, 1.0, score >= 0.5, credit, is_middling=score < 0.65)


def follow(frames, rate=10, is_scenery=False):
    """The tracks that started, and for each that ended, when."""
    tracker, started, ended = Tracker(), [], {}
    for number, sightings in enumerate(frames):
        now = number / rate
        for track in tracker.tracks:
            track.advance(now, change=1.0)
        started += tracker.update(sightings, lambda _: True, now, lambda _: is_scenery)
        ended |= dict.fromkeys(tracker.expire(now), now)
    return started, ended


def test_a_flicker_is_not_a_track():
    assert follow([[sighting(0.5)], [], [], [], [sighting(0.5)], [sighting(0.5)], [], []]) == ([], {})


def test_one_miss_ends_a_glimpse_but_not_a_clear_sighting():
    for score, tracks in ((0.55, 0), (0.9, 1)):
        tracker = Tracker()
        for now, sightings in ((0.0, [sighting(0.5, score)]), (0.1, [])):
            tracker.update(sightings, lambda _: True, now, lambda _: False)
            tracker.expire(now)
        assert len(tracker.tracks) == tracks


def test_low_scores_keep_a_track_but_never_begin_one():
    weak = [[sighting(0.5, score=0.35)]] * 200
    assert follow(weak) == ([], {})
    started, ended = follow([[sighting(0.5)]] * 3 + weak)
    assert (len(started), ended) == (1, {})
    assert started[0].score == 0.9


def test_a_parked_car_hidden_for_a_few_seconds_starts_once():
    parked = [[sighting(0.5, label="car")]] * 30
    started, ended = follow(parked + [[]] * 50 + parked)
    assert (len(started), ended) == (1, {})


def test_a_walker_is_the_same_after_passing_behind_something():
    frames = [[] if 0.4 < x < 0.6 else [sighting(x)] for x in np.linspace(0.15, 0.85, 50)]
    assert len(follow(frames)[0]) == 1


def test_one_who_walks_out_ends_sooner_than_one_who_is_hidden():
    def linger(last_x):
        walk = [[sighting(x)] for x in np.linspace(last_x - 0.3, last_x, 20)]
        (ended_at,) = follow(walk + [[]] * 60)[1].values()
        return ended_at - 2

    assert linger(0.92) < 1
    assert 2.5 < linger(0.5) < 4


def test_walkers_who_pass_each_other_keep_their_names():
    frames = [[sighting(x, shade=30), sighting(1 - x, shade=200)] for x in np.linspace(0.2, 0.8, 30)]
    dark, light = sorted(follow(frames)[0], key=lambda track: track.first_box)
    assert dark.first_box[0] < 0.5 < dark.box[0]
    assert light.box[0] < 0.5 < light.first_box[0]


def test_a_wavering_label_makes_one_track_with_the_commonest():
    labels = ["truck", "car", "car"] * 10
    (track,) = follow([[sighting(0.5, label=label)] for label in labels])[0]
    assert track.label == "car"


def test_one_object_under_two_labels_is_one_track():
    assert len(follow([[sighting(0.5, label="car"), sighting(0.5, 0.8, label="truck")]] * 20)[0]) == 1


def test_a_second_box_on_one_object_is_no_second_track():
    whole, part = sighting(0.5), sighting(0.5, width=0.08)
    assert len(follow([[whole]] * 5 + [[whole, part]] * 8 + [[whole]] * 5)[0]) == 1
    assert len(follow([[part]] * 5 + [[whole, part]] * 2 + [[whole]] * 20)[0]) == 1


def test_one_who_stays_in_front_of_another_gets_a_track():
    adult, child = sighting(0.5), sighting(0.5, width=0.08, height=0.2)
    assert len(follow([[adult]] * 5 + [[adult, child]] * 20)[0]) == 2


def test_a_middling_score_in_crops_counts_only_for_what_travels():
    assert follow([[sighting(0.5, 0.62, credit=0.04)]] * 50)[0] == []
    assert len(follow([[sighting(x, 0.62, credit=0.04)] for x in np.linspace(0.1, 0.9, 50)])[0]) == 1


@pytest.mark.parametrize(
    ("score", "is_scenery", "tracks"), [(0.55, True, 0), (0.55, False, 1), (0.8, True, 1)]
)
def test_scenery_needs_a_high_score_to_begin_a_track(score, is_scenery, tracks):
    assert len(follow([[sighting(0.5, score, credit=0.35)]] * 10, is_scenery=is_scenery)[0]) == tracks


def test_frames_seconds_apart_still_make_and_keep_a_track():
    frames = [[sighting(0.2)], [sighting(0.4)], [], [sighting(0.5)], [sighting(0.8)], [], []]
    started, ended = follow(frames, rate=0.2)
    assert ended == {started[0]: 30}
    assert len(started) == 1


def test_the_number_of_tracks_is_bounded():
    tracker = Tracker()
    tracker.update(
        [sighting(x, width=0.002) for x in np.linspace(0.1, 0.9, 300)], lambda _: True, 0.0, lambda _: False
    )
    assert len(tracker.tracks) == MOST_TRACKS
