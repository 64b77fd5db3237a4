"""Second models, each on a thread of its own so that detection never waits for one."""

import logging
import queue
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.errors import EdgesightError
from edgesight.geometry import Box, area, box_from, clip_box, point_from
from edgesight.inference.predictor import Predictor
from edgesight.results import Keypoint, Result
from edgesight.vision.boxes import box_within, centre, padded, shrunk, sides

if TYPE_CHECKING:
    from edgesight.inference.outliner import Outliner

log = logging.getLogger(__name__)

BACKLOG = 12
LONGEST_CROP_SIDE = 448
START_UP_SECONDS = 60.0

Answer = Future[Result | None]  # None: the model couldn't run


class _Job(NamedTuple):
    crop: Picture
    window: Box  # the crop, on the frame
    box: Box  # the object, on the crop
    answer: Answer


class Refiner(ABC):
    votes: int  # how many answers make a verdict
    context: float  # a crop's side, over the longer side of the object

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        threading.Thread(target=self._work, name="refine", daemon=True).start()

    def ask(self, picture: Picture, box: Box) -> Answer | None:
        """Returns at once, with None if too many requests wait. The answer is in fractions of `picture`."""
        if self._closed or self._jobs.qsize() >= BACKLOG:
            return None
        window = _square_around(box, picture, self.context)
        crop = RgbPicture(picture.rgb(shrunk(picture.size_of(window), LONGEST_CROP_SIDE), window))
        job = _Job(crop, window, box_within(window, box), Future())
        self._jobs.put(job)
        return job.answer

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    @abstractmethod
    def _run(self, crop: Picture, box: Box) -> Result: ...

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job.answer.set_result(None if self._closed else self._attempt(job))

    def _attempt(self, job: _Job) -> Result | None:
        try:
            return _in_frame(self._run(job.crop, job.box), job.window)
        except EdgesightError as error:  # the model's own status reports it
            log.debug("refine: %s", error)
        except Exception:  # whatever it was, later tracks still need this thread
            log.exception("refine failed")
        return None


class CropRefiner(Refiner):
    """Any ordinary model."""

    votes = 3
    context = 1.1

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self._predictor = predictor

    def _run(self, crop: Picture, box: Box) -> Result:
        self._predictor.wait_ready(START_UP_SECONDS)
        return self._predictor.predict(crop)


class OutlineRefiner(Refiner):
    """The object's outline, prompted by its box. Once is enough, as it takes seconds."""

    votes = 1
    context = 1.6

    def __init__(self, outliner: "Outliner") -> None:
        super().__init__()
        self._outliner = outliner

    def _run(self, crop: Picture, box: Box) -> Result:
        self._outliner.wait_ready(START_UP_SECONDS)
        return self._outliner.outline(crop, box=box)


def _square_around(box: Box, picture: Picture, context: float) -> Box:
    (x, y), (width, height) = centre(box), sides(box)
    half = context * max(width * picture.width, height * picture.height) / 2
    return clip_box(padded((x, y, x, y), half / picture.width, half / picture.height))


def _in_frame(result: Result, window: Box) -> Result:
    """Outlines and keypoints, from fractions of the crop to fractions of the frame."""
    segments = result.segments and tuple(
        replace(
            segment,
            area=segment.area * area(window),
            box=box_from(window, segment.box),
            polygons=tuple(tuple(point_from(window, p) for p in polygon) for polygon in segment.polygons),
        )
        for segment in result.segments
    )
    poses = result.poses and tuple(
        replace(
            pose,
            keypoints=tuple(
                Keypoint(k.name, *point_from(window, (k.x, k.y)), k.score) for k in pose.keypoints
            ),
        )
        for pose in result.poses
    )
    return replace(result, segments=segments, poses=poses)
