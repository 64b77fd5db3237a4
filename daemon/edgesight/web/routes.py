"""Every path that is served. docs/web.md lists them."""

import threading
from pathlib import Path
from wsgiref.types import WSGIApplication

import falcon
from falcon import Request, Response

from edgesight.config.schema import WebConfig
from edgesight.errors import Unavailable
from edgesight.web.events import RecentEvents
from edgesight.web.guard import Guard
from edgesight.web.live import PREVIEW_SIDE, LiveViews, Seats, View
from edgesight.web.state import Observed, describe

STATIC = Path(__file__).with_name("static")
PACKET = "application/octet-stream"
WAIT_SECONDS = 2.0


def make_app(config: WebConfig, daemon: Observed, views: LiveViews, events: RecentEvents) -> WSGIApplication:
    app = falcon.App(middleware=[Guard(config)])
    app.set_error_serializer(_as_text)
    status, pictures = _Status(daemon, events), _Pictures(views, events, Seats(config.max_viewers))
    app.add_route("/", _Page())
    app.add_static_route("/static", STATIC)
    app.add_route("/healthz", status, suffix="health")
    app.add_route("/metrics", status, suffix="metrics")
    app.add_route("/api/state", status, suffix="state")
    app.add_route("/api/live", pictures, suffix="live")
    app.add_route("/api/preview", pictures, suffix="preview")
    app.add_route("/api/snapshot/{serial:int}", pictures, suffix="snapshot")
    app.add_route("/api/outline", _Outlines(daemon, views))
    return app


class _Page:
    def on_get(self, req: Request, resp: Response) -> None:
        resp.content_type, resp.data = falcon.MEDIA_HTML, (STATIC / "index.html").read_bytes()

    on_head = on_get


class _Status:
    def __init__(self, daemon: Observed, events: RecentEvents) -> None:
        self._daemon, self._events = daemon, events

    def on_get_health(self, req: Request, resp: Response) -> None:
        resp.content_type = falcon.MEDIA_TEXT
        resp.status, resp.text = (503, "stalled\n") if self._daemon.is_stalled() else (200, "ok\n")

    on_head_health = on_get_health

    def on_get_metrics(self, req: Request, resp: Response) -> None:
        from edgesight.web import metrics

        resp.content_type, resp.data = metrics.CONTENT_TYPE, metrics.exposition(self._daemon.stats())

    def on_get_state(self, req: Request, resp: Response) -> None:
        resp.media = describe(self._daemon) | {"events": self._events.described()}


class _Pictures:
    """Cameras and events come and go between two requests, so a missing picture is no error."""

    def __init__(self, views: LiveViews, events: RecentEvents, seats: Seats) -> None:
        self._views, self._events, self._seats = views, events, seats

    def on_get_live(self, req: Request, resp: Response) -> None:
        camera, seen = req.get_param("camera", required=True), req.get_param_as_int("seen")
        if not self._seats.take(req.get_param("viewer", required=True)):
            raise falcon.HTTPTooManyRequests(description="Too many people are watching. Waiting for a seat.")
        view = self._views.wait_for_other(camera, seen, WAIT_SECONDS)
        _answer(resp, PACKET, view.packet() if view else None)

    def on_get_preview(self, req: Request, resp: Response) -> None:
        view = self._views.newest(req.get_param("camera", required=True))
        _answer(resp, falcon.MEDIA_JPEG, view.jpeg(PREVIEW_SIDE) if view else None)

    def on_get_snapshot(self, req: Request, resp: Response, serial: int) -> None:
        cutout = self._events.cutout(serial)
        _answer(resp, falcon.MEDIA_JPEG, cutout.jpeg if cutout else None)


class _Outlines:
    def __init__(self, daemon: Observed, views: LiveViews) -> None:
        self._daemon, self._views = daemon, views
        self._turn = threading.Lock()
        self._held: View | None = None  # a further click on the same picture is far quicker

    def on_post(self, req: Request, resp: Response) -> None:
        point, view = (_fraction(req, "x"), _fraction(req, "y")), self._view(req)
        if (outliner := self._daemon.outliner()) is None:
            raise falcon.HTTPNotFound(description="No model that outlines is configured.")
        if not self._turn.acquire(blocking=False):
            raise falcon.HTTPTooManyRequests(description="Still outlining the click before.")
        try:
            outline = outliner.outline(view.picture, points=[point])
        except Unavailable:
            raise falcon.HTTPServiceUnavailable(description="The model isn't ready. See Health.") from None
        finally:
            self._turn.release()
        self._held = view
        _answer(resp, PACKET, view.packet(outline=outline))

    def _view(self, req: Request) -> View:
        held, newest = self._held, self._views.newest(req.get_param("camera", required=True))
        if newest is None:
            raise falcon.HTTPNotFound(description="That camera has no picture.")
        return held if held and held.serial == req.get_param_as_int("seen") else newest


def _fraction(req: Request, name: str) -> float:
    value = req.get_param_as_float(name, required=True)
    if not 0 <= value <= 1:
        raise falcon.HTTPInvalidParam("It must lie between 0 and 1.", name)
    return value


def _answer(resp: Response, content_type: str, content: bytes | None) -> None:
    if content is None:
        resp.status = falcon.HTTP_NO_CONTENT
    else:
        resp.content_type, resp.data = content_type, content


def _as_text(req: Request, resp: Response, error: falcon.HTTPError) -> None:
    resp.content_type, resp.text = falcon.MEDIA_TEXT, f"{error.description or error.title}\n"
