"""Which observation continues which track."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter

from edgesight.geometry import Box, centre, iou, padded, share_inside, sides
from edgesight.tracking.parameters import AssociationParameters
from edgesight.tracking.track import Observation, Track, TrackState, appearance_distance


def merge_aliases(observations: Sequence[Observation], min_iou: float) -> list[Observation]:
    """One observation for each box that the model gave under several labels."""
    if len({each.detection.label for each in observations}) < 2:
        return list(observations)
    kept: list[Observation] = []
    for each in sorted(observations, key=lambda each: -each.detection.score):
        box, label = each.detection.box, each.detection.label
        if best := next(
            (k for k in kept if iou(k.detection.box, box) > min_iou and not k.under(label)), None
        ):
            best.aliases[label] = each
        else:
            kept.append(each)
    return kept


def without_parts(observations: Sequence[Observation], min_share: float) -> list[Observation]:
    """Less the weak ones that lie inside a confident one of their label."""
    wholes = [each.detection for each in observations if each.is_confident]
    return [
        each
        for each in observations
        if each.is_confident
        or not any(
            whole.label == each.detection.label and share_inside(each.detection.box, whole.box) > min_share
            for whole in wholes
        )
    ]


def associate(
    tracks: Sequence[Track], observations: Sequence[Observation], p: AssociationParameters
) -> dict[Track, Observation]:
    """Match greedily, lowest cost first."""
    pairs = [(cost, track, each) for track in tracks for cost, each in _candidates(track, observations, p)]
    matches: dict[Track, Observation] = {}
    taken: set[Observation] = set()
    for _, track, observation in sorted(pairs, key=itemgetter(0)):
        if track not in matches and observation not in taken:
            matches[track] = observation
            taken.add(observation)
    return matches


def find_lost_track(new: Track, tracks: Sequence[Track], p: AssociationParameters) -> Track | None:
    """The track that was lost where and when `new` appeared, if any.

    A sharp turn or a sudden change of shape, as on coming into the frame, defeats prediction.
    """
    jumps = {
        track: jump
        for track in tracks
        if track.state is TrackState.LOST
        and track.answers_to(new.label)
        and track.observed_at < new.created_at
        if (jump := _jump(track, new, p)) < (p.short_jump if track.is_stationary else p.max_jump)
        if jump < p.short_jump
        or appearance_distance(track.appearance, new.appearance) < p.weak_appearance_distance
    }
    return min(jumps, key=jumps.__getitem__, default=None)


def _candidates(
    track: Track, observations: Sequence[Observation], p: AssociationParameters
) -> Iterator[tuple[float, Observation]]:
    """The observations that could continue it, each after its cost."""
    kalman, box = track.kalman, track.box
    uncertainty, is_stationary = kalman.uncertainty, track.is_stationary
    reach = uncertainty * math.sqrt(p.max_cost)
    left, top, right, bottom = padded(box, reach * kalman.size[0], reach * kalman.size[1])
    for observation in observations:
        found = observation.detection
        x0, y0, x1, y1 = found.box
        if x0 > right or x1 < left or y0 > bottom or y1 < top:
            continue
        overlap = iou(box, found.box)
        if not (track.answers_to(found.label) or any(map(track.answers_to, observation.aliases))):
            is_possible = overlap >= (p.stationary_other_label_iou if is_stationary else p.other_label_iou)
        elif observation.evidence < 0:
            is_possible = overlap >= p.weak_iou
        else:
            is_possible = overlap > 0 or kalman.distance(found.box) <= reach
        if is_possible and (cost := _cost(track, observation, overlap, uncertainty, p)) is not None:
            yield cost, observation


def _cost(
    track: Track, observation: Observation, overlap: float, uncertainty: float, p: AssociationParameters
) -> float | None:
    """Twice the negative log likelihood of the match, or None if it is ruled out."""
    box, is_weak = observation.detection.box, observation.evidence < 0
    is_other = not observation.under(track.label)
    # A moving object's appearance changes with the light, and as it comes into the frame.
    is_sure = overlap >= p.sure_iou and not track.is_stationary
    appearance = appearance_distance(track.appearance, observation.appearance)
    if (is_weak or is_other) and not is_sure and appearance > p.weak_appearance_distance:
        return None
    position_error = track.kalman.distance(box) / uncertainty
    size_error = _size_error(track.observed_box, box, uncertainty, p)
    errors = position_error, size_error, appearance / p.appearance_noise
    cost = sum(map(_robust_square, errors)) + p.weak_cost * is_weak
    if overlap < p.sure_iou and cost > p.max_cost:
        return None
    cost += p.tentative_cost * (not track.id) + p.other_label_cost * is_other
    # The Gaussian's normalising term: an uncertain prediction is near everything, and mustn't win by that.
    return cost + 4 * math.log(uncertainty)


def _size_error(before: Box, now: Box, uncertainty: float, p: AssociationParameters) -> float:
    factor = min(1 + uncertainty, p.max_size_noise_factor)
    (width, height), (old_width, old_height) = sides(now), sides(before)
    error = math.hypot(math.log(height / old_height), math.log(width / old_width) / p.width_noise_factor)
    return error / (p.size_noise * factor)


def _robust_square(error: float) -> float:
    """The Cauchy loss: detectors make gross errors more often than a Gaussian allows."""
    return 8 * math.log1p(error**2 / 8)


def _jump(track: Track, new: Track, p: AssociationParameters) -> float:
    """In sizes, from where it was last observed or should be now, whichever is nearer."""
    width, height = track.kalman.size
    if not 1 / p.max_size_ratio < width / new.kalman.size[0] < p.max_size_ratio:
        return math.inf
    (x0, y0), (x1, y1) = centre(track.observed_box), centre(new.first_box)
    return min(math.hypot((x1 - x0) / width, (y1 - y0) / height), track.kalman.distance(new.box))
