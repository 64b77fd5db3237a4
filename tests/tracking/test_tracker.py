"""The tracker alone, on lists of boxes."""

import re
from itertools import islice, product

import numpy as np
import pytest

from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Observation
from edgesight.tracking.tracker import DEFAULTS, EVERYWHERE, NOWHERE, Coverage, Scene, Tracker, track_ids
from edgesight.values.geometry import clip_box, share_inside
from edgesight.values.results import Detection
from tests.pipeline.stage import standing
from tests.support.samples import sample
from tests.support.scoring import mot_scores, read_labels


def observe(x, score=0.9, label="person", shade=50, in_crop=True, wanted=True, **shape):
    detection = Detection(label, 0, score, clip_box(standing(float(x), **shape)))
    return Observation(detection, 0.5, DEFAULTS, appearance=lambda: (shade,), in_crop=in_crop, wanted=wanted)


def show(tracker, now, observations, coverage=EVERYWHERE, **scene):
    return tracker.update(now, lambda _tracks: (observations, coverage), **scene)


class Familiar(Scene):
    """Nothing has changed in it for long."""

    def share_changed(self, box, since):
        return 0.0

    def matches_background(self, box):
        return True


class Moving(Scene):
    """These blobs stand out from a scene that began long ago."""

    began_at = -60.0

    def __init__(self, *blobs, unknown=None):
        self._blobs, self._unknown = blobs, unknown

    def blobs(self, explained):
        explained = list(explained)
        return [blob for blob in self._blobs if all(share_inside(blob, box) < 0.9 for box in explained)]

    def share_foreground(self, box):
        return max((share_inside(box, blob) for blob in self._blobs), default=0.0)

    def label_for_unknown(self, box):
        return self._unknown


def follow_motion(boxes, detected=lambda number: False, unknown=None, rate=10):
    """The tracks that one moving thing starts, and the frames on which one of them was observed."""
    tracker, started, observed = Tracker(), [], []
    for number, box in enumerate(boxes):
        found = [Observation(Detection("car", 0, 0.9, box), 0.5, DEFAULTS)] * detected(number)
        started += show(tracker, number / rate, found, scene=Moving(box, unknown=unknown)).started
        observed += [number] * any(track.id and track.is_observed for track in tracker.tracks)
    return started, observed


def follow(frames, rate=10, parameters=DEFAULTS, ids=None, **scene):
    """The tracks that started, and for each that ended, when."""
    tracker, started, ended = Tracker(parameters, ids), [], {}
    for number, observations in enumerate(frames):
        update = show(tracker, number / rate, observations, **scene)
        started += update.started
        ended |= dict.fromkeys(update.ended, number / rate)
    return started, ended


def test_a_flicker_is_not_a_track():
    assert follow([[observe(0.5)], [], [], [], [observe(0.5)], [observe(0.5)], [], []]) == ([], {})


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


def test_a_parked_car_that_was_last_seen_in_part_is_still_waited_for():
    parked, part = [[observe(0.5)]] * 30, [[observe(0.5, width=0.085)]] * 8
    narrowing = [[observe(0.5, width=width)] for width in np.linspace(0.16, 0.085, 8).tolist()]
    started, ended = follow(parked + narrowing + part + [[]] * 50 + parked)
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
    dark, light = sorted(follow(frames)[0], key=lambda track: track.path[0])
    assert dark.path[0][0] < 0.5 < dark.box[0]
    assert light.box[0] < 0.5 < light.path[0][0]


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


def test_a_part_that_is_found_along_with_the_whole_is_no_second_track():
    walk = [[observe(x), observe(x, 0.8, foot=0.6, height=0.2)] for x in np.linspace(0.3, 0.6, 10)]
    assert len(follow(walk)[0]) == 1


def test_a_middling_score_in_crops_counts_for_what_travels():
    assert follow([[observe(0.5, 0.55)]] * 50, scene=Familiar())[0] == []
    assert len(follow([[observe(x, 0.55)] for x in np.linspace(0.1, 0.9, 50)])[0]) == 1


def test_a_still_object_with_a_middling_score_must_pass_in_every_crop():
    def tracks(*scores):
        return len(follow([[observe(0.5, score)] for score in scores * 10], scene=Familiar())[0])

    assert tracks(0.56, 0.64, 0.69, 0.6) == 1
    assert tracks(0.45, 0.64, 0.69, 0.6) == 0


@pytest.mark.parametrize(
    ("score", "is_doubted", "tracks"), [(0.55, True, 0), (0.55, False, 1), (0.8, True, 1)]
)
def test_scenery_needs_a_high_score_to_begin_a_track(score, is_doubted, tracks):
    found = observe(0.5, score, in_crop=False)
    if is_doubted:
        found.treat_as_crop()
    assert len(follow([[found]] * 10, scene=Familiar())[0]) == tracks


@pytest.mark.parametrize("labels", list(product(["car", "phone"], repeat=4)), ids="-".join)
def test_a_label_filter_keeps_every_track_that_has_that_label_without_it(labels):
    def cars(is_filtered):
        path = zip(np.linspace(0.2, 0.6, 12), labels + labels[-1:] * 8, strict=True)
        frames = [[observe(x, label=name, wanted=name == "car" or not is_filtered)] for x, name in path]
        started, ended = follow(frames)
        assert not ended and all(track.label == "car" for track in started if is_filtered)
        return sum(track.label == "car" for track in started)

    assert (
        cars(is_filtered=False) <= cars(is_filtered=True) == (labels.count("car") > 1 or labels[-1] == "car")
    )


def test_labels_that_are_left_out_take_no_room_from_a_wanted_one():
    books = [
        observe(x, label="book", wanted=False, width=0.002, foot=0.4) for x in np.linspace(0.1, 0.9, 300)
    ]
    assert len(follow([books] + [[*books, observe(0.5, height=0.3)]] * 3)[0]) == 1


def test_scenery_that_scores_well_in_only_some_crops_is_no_track():
    frames = [[observe(0.5, score)] for score in [0.52, 0.66, 0.45] + [0.66, 0.66, 0.66, 0.45] * 5]
    assert [len(follow(frames, scene=scene)[0]) for scene in (Familiar(), Scene())] == [0, 1]


DRIVE = [standing(float(x), width=0.1, height=0.1) for x in np.linspace(0.1, 0.9, 30)]


def test_a_track_lives_on_its_motion_while_the_model_is_blind_to_it():
    (track,), observed = follow_motion(DRIVE, detected=lambda number: number < 4)
    assert (track.label, observed[-20:]) == ("car", list(range(10, 30)))
    assert track.box == pytest.approx(DRIVE[-1], abs=0.01)


def test_one_detection_names_what_has_travelled_and_keeps_its_path():
    (track,), _ = follow_motion(DRIVE, detected=lambda number: number == 20)
    assert (track.label, track.arrived) == ("car", True)
    assert track.origin == pytest.approx(DRIVE[0], abs=0.02)


def test_what_travels_and_is_never_named_is_unknown_only_if_asked_for():
    assert follow_motion(DRIVE)[0] == []
    assert [track.label for track in follow_motion(DRIVE, unknown="unknown")[0]] == ["unknown"]


@pytest.mark.parametrize("seed", range(5))
def test_what_sways_in_one_place_is_not_unknown(seed):
    xs = 0.5 + 0.03 * np.sin(np.arange(100) / 2) + np.random.default_rng(seed).normal(0, 0.005, 100)
    assert follow_motion([standing(float(x), width=0.1, height=0.1) for x in xs], unknown="unknown")[0] == []


@pytest.mark.parametrize("rate", [5, 15])
@pytest.mark.parametrize("way", [1, -1])
def test_a_car_that_grows_and_speeds_up_as_it_comes_near_is_one_track(rate, way):
    nearness = (1 / np.linspace(8, 1.4, 3 * rate)).tolist()[::way]
    frames = [[observe(0.3 + 0.4 * n, foot=0.1 + 1.2 * n, width=0.4 * n, height=0.4 * n)] for n in nearness]
    started, ended = follow(frames, rate)
    assert (len(started), ended) == (1, {})


def test_a_track_that_has_gone_out_of_the_frame_is_not_the_next_car_to_come():
    def car(n):
        return [observe(0.2 + 0.4 * n, foot=0.3 + 0.9 * n, width=0.2 * n, height=0.35 * n)]

    first = [car(n) for n in np.geomspace(0.3, 1.15, 18).tolist()]
    second = [car(n) for n in np.geomspace(0.45, 0.6, 6).tolist()]
    assert len(follow(first + [[]] * 5 + second, rate=15)[0]) == 2


def test_no_match_changes_a_tracks_size_several_times_over():
    small, giant = observe(0.5, width=0.08, height=0.2), observe(0.5, width=0.5, height=0.7)
    first, *_ = follow([[small]] * 5 + [[giant]] * 3)[0]
    assert first.box == pytest.approx(small.detection.box, abs=0.01)


@pytest.mark.slow
def test_the_labelled_people_of_a_street_keep_their_tracks_through_lost_detections():
    """The MOTChallenge's boxes as recorded detections, with a fifth of them left out."""
    pytest.importorskip("motmetrics")
    labels, chance = read_labels(sample("pets09_s2l1_gt.txt")), np.random.default_rng(0)
    tracker, results = Tracker(), []
    for number, people in enumerate(labels):
        boxes = [clip_box(tuple(box.tolist())) for box in people.values() if chance.random() > 0.2]
        show(
            tracker, number / 10, [Observation(Detection("person", 0, 0.8, b), 0.5, DEFAULTS) for b in boxes]
        )
        shown = [{"track": t.id, "label": t.label, "box": t.box} for t in tracker.tracks if t.is_visible]
        results.append({"frame": number, "detections": shown})
    scores = mot_scores(labels, results)
    assert scores["mota"] > 0.9 and scores["idf1"] > 0.75


def test_the_chair_that_somebody_leaves_does_not_keep_their_track():
    chair = observe(0.5, label="chair", shade=160, wanted=False)
    assert follow([[observe(0.5)]] * 30 + [[chair]] * 100)[1] != {}


def test_a_box_that_the_frame_cuts_is_predicted_at_the_objects_speed():
    tracker = Tracker()
    for number, x in enumerate(np.linspace(0.6, 0.98, 20)):
        show(tracker, number / 10, [observe(x)])
    show(tracker, 2.1, [], NOWHERE)
    assert tracker.tracks[0].box == pytest.approx(clip_box(standing(1.02)), abs=0.003)


def test_frames_seconds_apart_still_make_and_keep_a_track():
    frames = [[observe(0.2)], [observe(0.4)], [], [observe(0.5)], [observe(0.8)], [], []]
    started, ended = follow(frames, rate=0.2)
    assert ended == {started[0]: 30}
    assert len(started) == 1


def test_the_number_of_tracks_is_bounded():
    tracker = Tracker()
    show(tracker, 0.0, [observe(x, width=0.002) for x in np.linspace(0.1, 0.9, 300)])
    assert len(tracker.tracks) == DEFAULTS.max_tracks


def test_a_track_is_missed_only_where_the_model_could_have_found_it():
    tracker, misses = Tracker(), []
    left, right = Coverage([(0, 0, 0.5, 1)]), Coverage([(0.5, 0, 1, 1)])
    frames = [([observe(0.2)], left)] * 3 + [([], NOWHERE), ([], right), ([], left), ([observe(0.2)], left)]
    for number, (observations, coverage) in enumerate(frames):
        show(tracker, number / 10, observations, coverage)
        misses.append(tracker.tracks[0].misses)
    assert misses == [0, 0, 0, 0, 0, 1, 0]


def test_parameters_belong_to_one_tracker():
    frames = [[observe(0.5)]] * 5 + [[]] * 50
    assert follow(frames, parameters=TrackerParameters(occluded_timeout=1))[1] != {}
    assert follow(frames)[1] == {}


def test_ids_repeat_only_with_a_seed():
    def first_id(seed):
        return follow([[observe(0.5)]] * 3, ids=track_ids(seed))[0][0].id

    assert first_id(7) == first_id(7) != first_id(8)
    assert first_id(None) != first_id(None)
    assert all(re.fullmatch("[a-f][0-9a-f]{11}", each) for each in islice(track_ids(0), 1000))
