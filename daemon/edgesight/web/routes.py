"""Every path that is served. docs/web.md lists them."""

import time
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

import falcon
from falcon import Request, Response

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import pinned
from edgesight.config.file import why_unwritable
from edgesight.config.labels import reported_labels
from edgesight.config.patches import Conflict
from edgesight.config.schema import CameraConfig, WebConfig
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.outlines import Prompt
from edgesight.models.catalogue import word_model
from edgesight.pictures.archive import Withheld
from edgesight.pictures.folder import crop_name
from edgesight.teaching.stored_examples import Examples
from edgesight.values.geometry import Box, Point
from edgesight.values.results import to_plain
from edgesight.web.access import AccessControl
from edgesight.web.bodies import can_edit, json_body, require_edit, withhold
from edgesight.web.daemon_view import DaemonView
from edgesight.web.editing import describe_camera, describe_versions, parse_changes, parse_command, save
from edgesight.web.live import FULL_SIDE, PREVIEW_SIDE, LiveViews, ShownViews, View, ViewerLimit
from edgesight.web.outlines import OutlineService
from edgesight.web.recent_events import THUMBNAIL_SIDE, RecentEvents
from edgesight.web.setup import Setup
from edgesight.web.visits import Visits

STATIC = Path(__file__).with_name("static")
PACKET = "application/octet-stream"
WAIT_SECONDS = 2.0


def make_app(
    config: WebConfig, access: AccessControl, daemon: DaemonView, views: LiveViews, events: RecentEvents
) -> WSGIApplication:
    """The WSGI application for the page, its API and the metrics."""
    app = falcon.App(middleware=[access])
    app.set_error_serializer(_as_text)
    app.add_error_handler(EdgesightError, _refuse)
    shown = ShownViews(config.max_viewers)
    status = _Status(daemon, views, events)
    pictures = _Pictures(daemon, views, events, ViewerLimit(config.max_viewers), shown)
    app.add_route("/", _Page(access))
    app.add_static_route("/static", STATIC)
    app.add_route("/healthz", status, suffix="health")
    app.add_route("/metrics", status, suffix="metrics")
    app.add_route("/api/state", status, suffix="state")
    app.add_route("/api/events", status, suffix="events")
    app.add_route("/api/live", pictures, suffix="live")
    app.add_route("/api/preview", pictures, suffix="preview")
    app.add_route("/api/snapshot/{serial:int}", pictures, suffix="snapshot")
    app.add_route("/pictures/{name:path}", pictures, suffix="saved")
    app.add_route("/api/outline", _Outlines(daemon, views, shown))
    app.add_route("/api/edits", edits := _Edits(daemon, status))
    app.add_route("/api/commands", edits, suffix="command")
    app.add_route("/api/examples", _Examples(daemon, shown, status))
    app.add_route("/api/logout", access, suffix="logout")
    app.add_route("/api/password", access, suffix="password")
    app.add_route("/api/visits", visits := Visits(daemon))
    app.add_route("/api/report.csv", visits, suffix="csv")
    app.add_route("/api/labels", status, suffix="labels")
    app.add_route("/api/setup", setup := Setup(daemon))
    for name in ("search", "trial", "camera", "broker", "phone", "backup"):
        app.add_route(f"/api/setup/{name}", setup, suffix=name)
    return app


class _Page:
    def __init__(self, access: AccessControl) -> None:
        self.on_post = access.on_post_login

    def on_get(self, req: Request, resp: Response) -> None:
        resp.content_type, resp.data = falcon.MEDIA_HTML, (STATIC / "index.html").read_bytes()

    on_head = on_get


class _Status:
    def __init__(self, daemon: DaemonView, views: LiveViews, events: RecentEvents) -> None:
        self._daemon, self._views, self._events = daemon, views, events

    def on_get_health(self, req: Request, resp: Response) -> None:
        resp.content_type = falcon.MEDIA_TEXT
        resp.status, resp.text = (503, "stalled\n") if self._daemon.is_stalled() else (200, "ok\n")

    on_head_health = on_get_health

    def on_get_metrics(self, req: Request, resp: Response) -> None:
        from edgesight.web import metrics

        resp.content_type, resp.data = metrics.CONTENT_TYPE, metrics.exposition(self._daemon.stats())

    def on_get_state(self, req: Request, resp: Response) -> None:
        config, outliner, trainer = self._daemon.config, self._daemon.outliner(), self._daemon.trainer
        resp.media = {
            "stats": _without_addresses(to_plain(self._daemon.stats())),
            "cameras": [describe_camera(config, name) for name in config.cameras],
            "config_serial": hash(config.file and config.file.text) % 2**32,
            "unwritable": config.file and why_unwritable(config.file.path),
            "troubled_for": {key: time.monotonic() - at for key, at in self._daemon.troubled_since.items()},
            "switches": {name: self._daemon.state.is_enabled(name) for name in config.cameras},
            "tells_nobody": not config.alerts and config.mqtt.enabled and config.mqtt.host == "localhost",
            "has_login": bool(config.web and config.web.password),
            "mode": self._daemon.state.mode,
            "modes": config.modes,
            "can_edit": can_edit(self._daemon),
            "taught": [_without_address(each) for each in (trainer.described() if trainer else ())],
            "delays": {name: self._delay(name, camera) for name, camera in config.cameras.items()},
            "totals": {name: self._daemon.state.line_totals(name) for name in config.cameras},
            "outliner": outliner and outliner.name,
            "takes_words": word_model(config) is not None,
            "events_serial": self._events.serial,
        }

    def on_get_labels(self, req: Request, resp: Response) -> None:
        """The labels that a camera could track, and those that it does."""
        name = req.get_param("camera", required=True)
        if (camera := self._daemon.config.cameras.get(name)) is None:
            raise falcon.HTTPNotFound(description="No such camera.")
        known, grouped = self._daemon.labels_of(name), set[str]().union(*camera.groups.values())
        ungrouped = [each for each in (*known, *(camera.listed_labels or ())) if each not in grouped]
        offered, tracked = list(dict.fromkeys([*camera.groups, *ungrouped])), reported_labels(camera, known)
        resp.media = {"all": offered, "tracked": [each for each in offered if each in tracked]}

    def _delay(self, name: str, camera: CameraConfig) -> float | None:
        """The seconds since its next picture was due. None if none is."""
        view = self._views.newest(name)
        if view is None or camera.watch:
            return None
        return round(view.age - (1 / camera.usual_fps if camera.usual_fps else 0), 2)

    def on_get_events(self, req: Request, resp: Response) -> None:
        count = req.get_param_as_int("count", min_value=1) or limits.WEB_THUMBNAILS
        cameras = self._daemon.config.cameras
        names = {old: new for old, new, _ in _by_every_name(self._daemon) if old not in cameras}
        resp.media = self._events.described(req.get_param("camera"), req.get_param("label"), count, names)


class _Pictures:
    """The pictures. Live ones and thumbnails come and go between requests, so a missing one is no error."""

    def __init__(
        self,
        daemon: DaemonView,
        views: LiveViews,
        events: RecentEvents,
        viewers: ViewerLimit,
        shown: ShownViews,
    ) -> None:
        self._daemon, self._views, self._events = daemon, views, events
        self._viewers, self._shown = viewers, shown

    def on_get_live(self, req: Request, resp: Response) -> None:
        camera, seen = req.get_param("camera", required=True), req.get_param_as_int("seen")
        if not self._viewers.take(viewer := req.get_param("viewer", required=True)):
            raise falcon.HTTPTooManyRequests(description="Too many people are watching. Waiting.")
        view = self._views.wait_for_other(camera, seen, WAIT_SECONDS)
        if view and (self._daemon.outliner() or can_edit(self._daemon)):
            self._shown.add(viewer, view)
        _answer(resp, PACKET, view.packet() if view else None)

    def on_get_preview(self, req: Request, resp: Response) -> None:
        view = self._views.newest(req.get_param("camera", required=True))
        _answer(resp, falcon.MEDIA_JPEG, view.jpeg(PREVIEW_SIDE) if view else None)

    def on_get_snapshot(self, req: Request, resp: Response, serial: int) -> None:
        thumbnail = self._events.thumbnail(serial)
        _answer(resp, falcon.MEDIA_JPEG, thumbnail.jpeg if thumbnail else None)

    def on_get_saved(self, req: Request, resp: Response, name: str) -> None:
        archive = self._daemon.pictures
        cameras = [(old, camera) for old, _, camera in _by_every_name(self._daemon)]
        try:
            content = archive.read(name, cameras, WAIT_SECONDS) if archive else None
        except Withheld as error:
            raise falcon.HTTPForbidden(description=f"{error} The file is still in its folder.") from None
        if content is None:
            raise falcon.HTTPNotFound(description="No such picture. The oldest are deleted to make room.")
        resp.content_type, resp.data = "video/mp4" if name.endswith(".mp4") else falcon.MEDIA_JPEG, content
        resp.accept_ranges = "bytes"
        if req.range and req.range_unit == "bytes":  # Safari needs ranges to play a video
            first, last = req.range
            if first >= len(content):
                raise falcon.HTTPRangeNotSatisfiable(len(content))
            part = range(len(content))[first : None if last < 0 else last + 1]
            resp.status, resp.data = falcon.HTTP_PARTIAL_CONTENT, content[part.start : part.stop]
            resp.content_range = part.start, part.stop - 1, len(content)


class _Outlines:
    def __init__(self, daemon: DaemonView, views: LiveViews, shown: ShownViews) -> None:
        self._service, self._views, self._shown = OutlineService(daemon), views, shown

    def on_post(self, req: Request, resp: Response) -> None:
        service, viewer = self._service, req.get_param("viewer", required=True)
        match json_body(req):
            case {"inside": [_, *_] as inside, "outside": list(outside)}:
                points, outside = list(map(_point, inside)), list(map(_point, outside))
                result = service.outline(self._picture(req), points, outside)
            case {"words": str(words)}:
                result = service.find(self._picture(req), words)
            case {"follow": [_, *_] as boxes, "on": list(on)} if len(on) == len(boxes) <= limits.WEB_OUTLINES:
                prompts = [Prompt((_point(point),), _box(box)) for point, box in zip(on, boxes, strict=True)]
                result = service.follow(viewer, self._picture(req), prompts)
            case {"camera": str(camera)}:
                if (view := self._views.newest(camera)) is None:
                    raise falcon.HTTPNotFound(description="That camera has no picture.")
                result = service.follow(viewer, view.picture)
            case _:
                raise InputError("expected `inside` and `outside`, `words`, or `follow` and `on`")
        resp.media = to_plain(result)

    def _picture(self, req: Request) -> Picture:
        self._service.outliner()  # refuses first, since no picture is kept without an outliner
        return pinned(_shown_view(req, self._shown).picture)  # the model caches a picture's features


class _Edits:
    def __init__(self, daemon: DaemonView, status: _Status) -> None:
        self._daemon, self._status = daemon, status

    def on_post(self, req: Request, resp: Response) -> None:
        require_edit(self._daemon)
        save(parse_changes(json_body(req)), self._daemon.commands)
        self._status.on_get_state(req, resp)

    def on_get(self, req: Request, resp: Response) -> None:
        resp.media = describe_versions(self._daemon.config)

    def on_post_command(self, req: Request, resp: Response) -> None:
        require_edit(self._daemon)
        self._daemon.commands.run(parse_command(json_body(req)))
        self._status.on_get_state(req, resp)


class _Examples:
    def __init__(self, daemon: DaemonView, shown: ShownViews, status: _Status) -> None:
        self._daemon, self._shown, self._status = daemon, shown, status

    def on_get(self, req: Request, resp: Response) -> None:
        camera, name, file = (req.get_param(key, required=True) for key in ("camera", "name", "file"))
        side = FULL_SIDE if req.get_param("large") else THUMBNAIL_SIDE
        _answer(resp, falcon.MEDIA_JPEG, Examples(self._daemon.config, camera, name).crop(file, side))

    def on_post(self, req: Request, resp: Response) -> None:
        require_edit(self._daemon)
        with Examples.changing:
            match json_body(req):
                case {"camera": str(camera), "name": str(name), "label": str(label), "file": str(file)}:
                    Examples(self._daemon.config, camera, name).relabel(file, label)
                case {"camera": str(camera), "name": str(name), "label": str(label), "picture": str(path)}:
                    self._add_saved(Examples(self._daemon.config, camera, name), camera, label, path)
                case {"camera": str(camera), "name": str(name), "label": str(label)}:
                    examples = Examples(self._daemon.config, camera, name)
                    view = _shown_view(req, self._shown)
                    if view.camera != camera:  # it would be kept under the wrong camera's masks
                        raise InputError(f"that picture is from {view.camera}, not from {camera}")
                    examples.add(label, view.picture)
                case {"camera": str(camera), "name": str(name), "remove": str(file)}:
                    Examples(self._daemon.config, camera, name).remove(file)
                case _:
                    raise InputError("expected a camera, a state's name, and a `label` or a file to `remove`")
        if trainer := self._daemon.trainer:
            trainer.wake()
        self._status.on_get_state(req, resp)

    def _add_saved(self, examples: Examples, camera: str, label: str, path: str) -> None:
        """Add a state's saved crop as an example. An event's whole picture has a box drawn on it."""
        archive, config = self._daemon.pictures, self._daemon.config.cameras[camera]
        names = [(each, config) for each in self._daemon.state.names_of(camera)]
        if not (archive and (jpeg := archive.read(crop_name(path), names, WAIT_SECONDS))):
            raise InputError("that picture is no longer kept")
        examples.add_crop(label, jpeg)


def _by_every_name(daemon: DaemonView) -> list[tuple[str, str, CameraConfig]]:
    """Each name that a camera has had, with its present one and its config."""
    cameras = daemon.config.cameras.items()
    return [(each, name, camera) for name, camera in cameras for each in daemon.state.names_of(name)]


def _shown_view(req: Request, shown: ShownViews) -> View:
    view = shown.find(req.get_param("viewer", required=True), req.get_param_as_int("seen", required=True))
    if view is None:
        raise falcon.HTTPGone(description="That picture is no longer kept. Try again on the live one.")
    return view


def _point(value: Any) -> Point:
    match value:
        case [int() | float() as x, int() | float() as y] if 0 <= x <= 1 and 0 <= y <= 1:
            return x, y
    raise InputError("a point is two numbers between 0 and 1")


def _box(value: Any) -> Box:
    if not (isinstance(value, list) and len(value) == 4):
        raise InputError("a box is four numbers between 0 and 1")
    return *_point(value[:2]), *_point(value[2:])


def _refuse(req: Request, resp: Response, error: EdgesightError, params: dict[str, Any]) -> None:
    status = 409 if isinstance(error, Conflict) else 400 if isinstance(error, InputError) else 503
    raise falcon.HTTPError(status, description=withhold(str(error)).encode(errors="replace").decode())


def _answer(resp: Response, content_type: str, content: bytes | None) -> None:
    if content is None:
        resp.status = falcon.HTTP_NO_CONTENT
    else:
        resp.content_type, resp.data = content_type, content


def _as_text(req: Request, resp: Response, error: falcon.HTTPError) -> None:
    resp.content_type, resp.text = falcon.MEDIA_TEXT, f"{error.description or error.title}\n"


def _without_addresses(stats: dict[str, Any]) -> dict[str, Any]:
    sections = stats["mqtt"], stats["outbox"], stats["health"], *stats["health"]["parts"]
    for part in (*stats["cameras"].values(), *stats["models"].values(), *sections):
        _without_address(part)
    return stats


def _without_address(part: dict[str, Any]) -> dict[str, Any]:
    part.update({key: withhold(part[key]) for key in part.keys() & {"problem", "reason", "cause"}})
    return part
