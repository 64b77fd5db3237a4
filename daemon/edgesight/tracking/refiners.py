"""Second models, each on a thread of its own so that detection never waits for one."""

import logging
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.errors import EdgesightError
from edgesight.geometry import Box, box_from, clip_box, point_from
from edgesight.inference.predictor import Predictor
from edgesight.results import Keypoint, Result

if TYPE_CHECKING:
    from edgesight.inference.outliner import Outliner

log = logging.getLogger(__name__)

CROP_MARGIN = 1.1
LONGEST_CROP_SIDE = 512
START_UP_SECONDS = 60.0

Answer = Future[Result | None]  # None: the model couldn't run
Job = Callable[[], Result]


class Refiner(ABC):
    votes: int  # how many answers make a verdict
    backlog: int  # how many requests may wait; a further one is refused

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Job, Answer] | None] = queue.SimpleQueue()
        self._closed = False
        threading.Thread(target=self._work, name="refine", daemon=True).start()

    def ask(self, picture: Picture, box: Box) -> Answer | None:
        """Returns at once; None if it is too busy. The answer is in fractions of `picture`."""
        if self._closed or self._jobs.qsize() >= self.backlog:
            return None
        answer: Answer = Future()
        self._jobs.put((self._prepare(picture, box), answer))
        return answer

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    @abstractmethod
    def _prepare(self, picture: Picture, box: Box) -> Job: ...

    def _work(self) -> None:
        for job, answer in iter(self._jobs.get, None):
            answer.set_result(None if self._closed else _attempt(job))
            del job  # or its pixels would be held until the next request


def _attempt(job: Job) -> Result | None:
    try:
        return job()
    except EdgesightError as error:  # the model's own status reports it
        log.debug("refine: %s", error)
    except Exception:  # whatever it was, later tracks still need this thread
        log.exception("refine failed")
    return None


class CropRefiner(Refiner):
    """Any ordinary model, on a square around the object."""

    votes = 3
    backlog = 12

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self._predictor = predictor

    def _prepare(self, picture: Picture, box: Box) -> Job:
        window = _square_around(box, picture)
        width, height = picture.size_of(window)
        zoom = min(LONGEST_CROP_SIDE / max(width, height), 1)
        crop = picture.rgb((max(round(width * zoom), 1), max(round(height * zoom), 1)), window)
        return partial(self._run, RgbPicture(crop), window)

    def _run(self, crop: Picture, window: Box) -> Result:
        self._predictor.wait_ready(START_UP_SECONDS)
        return _in_frame(self._predictor.predict(crop), window)


class OutlineRefiner(Refiner):
    """The object's outline, prompted by its box. It takes seconds, and a request holds a whole frame."""

    votes = 1
    backlog = 2

    def __init__(self, outliner: "Outliner") -> None:
        super().__init__()
        self._outliner = outliner

    def _prepare(self, picture: Picture, box: Box) -> Job:
        return partial(self._run, picture, box)

    def _run(self, picture: Picture, box: Box) -> Result:
        self._outliner.wait_ready(START_UP_SECONDS)
        return self._outliner.outline(picture, box=box)


def _square_around(box: Box, picture: Picture) -> Box:
    x0, y0, x1, y1 = box
    side = CROP_MARGIN * max((x1 - x0) * picture.width, (y1 - y0) * picture.height)
    x, y, dx, dy = (x0 + x1) / 2, (y0 + y1) / 2, side / picture.width / 2, side / picture.height / 2
    return clip_box((x - dx, y - dy, x + dx, y + dy))


def _in_frame(result: Result, window: Box) -> Result:
    """Outlines and keypoints, from fractions of the crop to fractions of the frame."""
    share = (window[2] - window[0]) * (window[3] - window[1])
    segments = result.segments and tuple(
        replace(
            segment,
            area=segment.area * share,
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
