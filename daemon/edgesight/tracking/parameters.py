"""Everything that can be tuned in the tracker.

A size is the side of a square with the box's area, so near and far objects behave alike. A share is from 0
to 1, as is an IoU. A cost is a sum of squared errors, each in standard deviations.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class KalmanParameters:
    """How boxes move and how noisy detections are. Noises are standard deviations."""

    measurement_noise: float = 0.06  # of a detection's centre, in sizes
    initial_speed_noise: float = 2.5  # sizes a second
    process_noise: float = 0.6  # the change of speed in a second, in sizes a second
    max_coast_seconds: float = 1.5  # a prediction goes no further
    size_noise: float = 0.2  # of the logarithm of the height; a box that is further off counts for less
    resize_seconds: float = 0.3  # the time constant of width and height


@dataclass(frozen=True, kw_only=True)
class AssociationParameters:
    """Which observation may continue which track, and at what cost."""

    size_noise: float = 0.15  # of the logarithm of the height
    width_noise_factor: float = 2.0  # the width varies more, with a stride or a turn
    max_size_noise_factor: float = 3.0  # for an uncertain prediction
    appearance_noise: float = 0.06  # share of the range of brightness
    max_cost: float = 12.0
    tentative_cost: float = 4.0
    other_label_cost: float = 6.0
    sure_iou: float = 0.5  # this much can match at any cost, and a moving object with any appearance
    other_label_iou: float = 0.5  # this much can match under another label
    stationary_other_label_iou: float = 0.65
    # Most observations with negative evidence are background or parts of things, so one must fit well.
    weak_iou: float = 0.35
    weak_appearance_distance: float = 0.12
    weak_cost: float = 4.0
    # A new track may be a lost one that has jumped this far.
    short_jump: float = 0.6  # sizes
    max_jump: float = 1.5  # sizes; beyond a short jump it must also look alike
    max_size_ratio: float = 2.0


@dataclass(frozen=True, kw_only=True)
class TrackerParameters:
    """When a track begins, is confirmed, is shown and ends."""

    kalman: KalmanParameters = KalmanParameters()
    association: AssociationParameters = AssociationParameters()
    max_tracks: int = 100  # further objects are reported once a place is free

    # Evidence. A margin is a score's share of the way from the threshold to 1.
    crop_margin: float = 0.2  # is no evidence, as crops give a post many chances to pass for an object
    marginal_margin: float = 0.3  # background reaches a smaller one now and then
    whole_frame_evidence: float = 0.35  # two such observations confirm a track, but one doesn't
    min_evidence: float = -0.2  # that one observation adds
    evidence_decay: float = 0.2  # the share lost at each observation

    wanted_hits: float = 1.5  # decaying like evidence; with these, a wanted label beats one that is left out
    candidate_hits: float = 0.3  # with these, the track is worth inferences

    # Confirmation takes two confident observations, then hits or seconds, then evidence, a streak or travel.
    confirm_hits: int = 3
    confirm_seconds: float = 0.35
    confirm_evidence: float = 0.45
    confirm_streak: int = 8  # a still object's crops vary, and background doesn't pass in them all
    scenery_streak: int = 4  # for one whose pixels never change, once it has failed in a crop
    confirm_travel: float = 1.5  # sizes; background doesn't go this far
    nested_share: float = 0.7  # a box this far inside another may be a part of that object
    part_share: float = 0.8  # a weak one this far inside a confident one is taken for that
    duplicate_seconds: float = 1.5  # a model can give one object two boxes for about this long
    duplicate_iou: float = 0.7  # one object under two labels

    # Standing still.
    unchanged_share: float = 0.04  # of its pixels; a smaller change is noise
    halt_seconds: float = 0.3  # unchanged for this long, its speed is zero
    stationary_iou: float = 0.6  # with the box in which it came to rest
    stationary_seconds: float = 1.5
    set_off_seconds: float = 0.5  # lost this soon after it began to move, its place tells if it has gone

    appearance_gain: float = 0.3  # the share of a new observation

    # Ending takes this many misses, and then a time without any sign of the object.
    misses_to_end: int = 2
    leaving_timeout: float = 0.7  # seconds, as are the rest
    occluded_timeout: float = 3.0
    vacated_timeout: float = 0.55  # while its place is plainly empty
    unwanted_timeout: float = 1.0  # unobserved, for a track whose label is left out
    stationary_timeout: float = 6.0
    stationary_timeout_share: float = 0.1  # of the time that it has stood, added to that
    max_stationary_timeout: float = 15.0
    unchanged_timeout: float = 120.0  # the model no longer finds it, though its pixels are the same
    visible_timeout: float = 0.35  # a moving track's predicted box is soon too wrong to show
