"""The pipeline of a watched folder, where a video is cut off or comes between pictures."""

from edgesight.cameras.frame import Frame, RgbPicture
from edgesight.cameras.origin import Origin
from edgesight.config.schema import CameraConfig
from edgesight.pipeline.factory import make_pipeline
from edgesight.pipeline.pipeline import with_origin
from tests.pipeline.stage import RED, draw, standing

ANIMAL = RgbPicture(draw((RED, standing(0.5))))


def play(pipeline, path, kind, start, count=1):
    """The reports of a file's first frames. A video never gets to its last."""
    for number in range(count):
        origin = Origin(path=path, kind=kind, taken=1e9, is_first=not number, is_last=kind != "video")
        frame = Frame(ANIMAL, number, 1e9, start + number / 5, origin)
        yield with_origin(pipeline.process(frame), frame, "shed", "trail")


def test_the_tracks_of_a_video_that_is_cut_off_end_under_its_own_name(colours):
    pipeline = make_pipeline(CameraConfig(source="inbox", watch=True, model="m"), {"m": colours})
    reports = [*play(pipeline, "a.mp4", "video", 0, 10), *play(pipeline, "old.jpg", "preview", 5)]
    reports += [*play(pipeline, "b.jpg", "picture", 6), *play(pipeline, "a.mp4", "video", 7, 10)]
    reports.append(with_origin(pipeline.finish("stopped"), None, "shed", "trail"))
    assert [(e.source, e.type, e.reason) for report in reports for e in report.events] == [
        ("a.mp4", "start", None),
        ("a.mp4", "end", "reloaded"),
        ("b.jpg", "start", None),
        ("b.jpg", "end", "gone"),
        ("a.mp4", "start", None),
        ("a.mp4", "end", "stopped"),
    ]
    assert all(report.age > 1e8 for report in reports if report.events)
    assert not any(report.counts or report.receipt for report in reports)
