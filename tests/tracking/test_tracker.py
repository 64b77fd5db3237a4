"""The tracker alone, on lists of boxes."""

import re
from itertools import islice

import numpy as np
import pytest

from edgesight.results import Detection
from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Observation, TrackState
from edgesight.tracking.tracker import DEFAULTS, EVERYWHERE, NOWHERE, Coverage, Tracker, track_ids
from tests.pipeline.stage import standing


def observe(x, score=0.9, label="person", shade=50, in_crop=True, is_background=False, **shape):
    detection = Detection(label, 0, score, standing(float(x), **shape))
    observation = Observation(detection, 0.5, DEFAULTS, appearance=lambda: (shade,), in_crop=in_crop)
    observation.is_background = is_background and observation.is_marginal
    return observation


def follow(frames, rate=10, parameters=DEFAULTS, ids=None):
    """The tracks that started, and for each that ended, when."""
    tracker, started, ended = Tracker(parameters, ids), [], {}
    for number, observations in enumerate(frames):
        update = tracker.update(observations, EVERYWHERE, number / rate)
        started += update.started
        ended |= dict.fromkeys(update.ended, number / rate)
    return started, ended


def test_a_flicker_is_not_a_track():
    assert follow([[observe(0.5)], [], [], [], [observe(0.5)], [observe(0.5)], [], []]) == ([], {})


def test_one_miss_ends_a_glimpse_but_not_a_clear_sighting():
    for score, tracks in ((0.55, 0), (0.9, 1)):
        tracker = Tracker()
        for now, observations in ((0.0, [observe(0.5, score)]), (0.1, [])):
            tracker.update(observations, EVERYWHERE, now)
        assert len(tracker.tracks) == tracks


def test_low_scores_keep_a_track_but_never_begin_one():
    weak = [[observe(0.5, score=0.35)]] * 200
    assert follow(weak) == ([], {})
    started, ended = follow([[observe(0.5)]] * 3 + weak)
    assert (len(started), ended) == (1, {})
    assert started[0].score == 0.9


def test_a_parked_car_hidden_for_a_few_seconds_starts_once():
    parked = [[observe(0.5, label="car")]] * 30
    started, ended = follow(parked + [[]] * 50 + parked)
    assert (len(started), ended) == (1, {})


def test_a_walker_is_the_same_after_passing_behind_something():
    frames = [[] if 0.4 < x < 0.6 else [observe(x)] for x in np.linspace(0.15, 0.85, 50)]
    assert len(follow(frames)[0]) == 1


def test_one_who_walks_out_ends_sooner_than_one_who_is_hidden():
    def linger(last_x):
        walk = [[observe(x)] for x in np.linspace(last_x - 0.3, last_x, 20)]
        (ended_at,) = follow(walk + [[]] * 60)[1].values()
        return ended_at - 2

    assert linger(0.92) < 1
    assert 2.5 < linger(0.5) < 4


def test_walkers_who_pass_each_other_keep_their_names():
    frames = [[observe(x, shade=30), observe(1 - x, shade=200)] for x in np.linspace(0.2, 0.8, 30)]
    dark, light = sorted(follow(frames)[0], key=lambda track: track.first_box)
    assert dark.first_box[0] < 0.5 < dark.box[0]
    assert light.box[0] < 0.5 < light.first_box[0]


def test_a_wavering_label_makes_one_track_with_the_commonest():
    labels = ["truck", "car", "car"] * 10
    (track,) = follow([[observe(0.5, label=label)] for label in labels])[0]
    assert track.label == "car"


def test_one_object_under_two_labels_is_one_track():
    assert len(follow([[observe(0.5, label="car"), observe(0.5, 0.8, label="truck")]] * 20)[0]) == 1


def test_a_second_box_on_one_object_is_no_second_track():
    whole, part = observe(0.5), observe(0.5, width=0.08)
    assert len(follow([[whole]] * 5 + [[whole, part]] * 8 + [[whole]] * 5)[0]) == 1
    assert len(follow([[part]] * 5 + [[whole, part]] * 2 + [[whole]] * 20)[0]) == 1


def test_one_who_stays_in_front_of_another_gets_a_track():
    adult, child = observe(0.5), observe(0.5, width=0.08, height=0.2)
    assert len(follow([[adult]] * 5 + [[adult, child]] * 20)[0]) == 2


def test_a_middling_score_in_crops_counts_only_for_what_travels():
    assert follow([[observe(0.5, 0.62)]] * 50)[0] == []
    assert len(follow([[observe(x, 0.62)] for x in np.linspace(0.1, 0.9, 50)])[0]) == 1


@pytest.mark.parametrize(
    ("score", "is_background", "tracks"), [(0.55, True, 0), (0.55, False, 1), (0.8, True, 1)]
)
def test_scenery_needs_a_high_score_to_begin_a_track(score, is_background, tracks):
    assert len(follow([[observe(0.5, score, in_crop=False, is_background=is_background)]] * 10)[0]) == tracks


def test_frames_seconds_apart_still_make_and_keep_a_track():
    frames = [[observe(0.2)], [observe(0.4)], [], [observe(0.5)], [observe(0.8)], [], []]
    started, ended = follow(frames, rate=0.2)
    assert ended == {started[0]: 30}
    assert len(started) == 1


def test_the_number_of_tracks_is_bounded():
    tracker = Tracker()
    tracker.update([observe(x, width=0.002) for x in np.linspace(0.1, 0.9, 300)], EVERYWHERE, 0.0)
    assert len(tracker.tracks) == DEFAULTS.max_tracks


def test_a_track_is_missed_only_where_the_model_could_have_found_it():
    tracker, states = Tracker(), []
    left, right = Coverage([(0, 0, 0.5, 1)]), Coverage([(0.5, 0, 1, 1)])
    frames = [([observe(0.2)], left)] * 3 + [([], NOWHERE), ([], right), ([], left), ([observe(0.2)], left)]
    for number, (observations, coverage) in enumerate(frames):
        tracker.update(observations, coverage, number / 10)
        states.append(tracker.tracks[0].state)
    assert states == [
        *[TrackState.TENTATIVE] * 2,
        *[TrackState.CONFIRMED] * 3,
        TrackState.LOST,
        TrackState.CONFIRMED,
    ]


def test_parameters_belong_to_one_tracker():
    frames = [[observe(0.5)]] * 5 + [[]] * 20
    assert follow(frames, parameters=TrackerParameters(occluded_timeout=1))[1] != {}
    assert follow(frames)[1] == {}


def test_ids_repeat_only_with_a_seed():
    def first_id(seed):
        return follow([[observe(0.5)]] * 3, ids=track_ids(seed))[0][0].id

    assert first_id(7) == first_id(7) != first_id(8)
    assert first_id(None) != first_id(None)
    assert all(re.fullmatch("[a-f][0-9a-f]{11}", each) for each in islice(track_ids(0), 1000))
