"""Every path that is served, and who may ask for it. docs/web.md lists them."""

import base64
import hashlib
import hmac
import re
import socket
import threading
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

import falcon
from falcon import Request, Response

from edgesight.config.schema import CameraConfig, Config, WebConfig
from edgesight.errors import Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.redaction import redact
from edgesight.results import to_plain
from edgesight.stats import Stats
from edgesight.web.live import PREVIEW_SIDE, LiveViews, RecentEvents, View, ViewerLimit

STATIC = Path(__file__).with_name("static")
PACKET = "application/octet-stream"
WAIT_SECONDS = 2.0


HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
HOME_DOMAINS = ("", ".local", ".lan", ".home.arpa", ".internal")  # nobody can register a name under these
CHALLENGE = 'Basic realm="edgesight", charset="UTF-8"'


_URL = re.compile(r"\b[a-z][a-z0-9+]*://\S*[^\s.,:;'\")]", re.IGNORECASE)


class DaemonView(Protocol):
    """The daemon, as far as the page sees it."""

    @property
    def config(self) -> Config: ...

    def stats(self) -> Stats: ...

    def is_stalled(self) -> bool: ...

    def outliner(self) -> Predictor | None: ...


def make_app(
    config: WebConfig, daemon: DaemonView, views: LiveViews, events: RecentEvents
) -> WSGIApplication:
    """The WSGI application for the page, its API and the metrics."""
    app = falcon.App(middleware=[AccessControl(config)])
    app.set_error_serializer(_as_text)
    status, pictures = _Status(daemon, events), _Pictures(views, events, ViewerLimit(config.max_viewers))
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
    def __init__(self, daemon: DaemonView, events: RecentEvents) -> None:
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

    def __init__(self, views: LiveViews, events: RecentEvents, viewers: ViewerLimit) -> None:
        self._views, self._events, self._viewers = views, events, viewers

    def on_get_live(self, req: Request, resp: Response) -> None:
        camera, seen = req.get_param("camera", required=True), req.get_param_as_int("seen")
        if not self._viewers.take(req.get_param("viewer", required=True)):
            raise falcon.HTTPTooManyRequests(description="Too many people are watching. Waiting.")
        view = self._views.wait_for_other(camera, seen, WAIT_SECONDS)
        _answer(resp, PACKET, view.packet() if view else None)

    def on_get_preview(self, req: Request, resp: Response) -> None:
        view = self._views.newest(req.get_param("camera", required=True))
        _answer(resp, falcon.MEDIA_JPEG, view.jpeg(PREVIEW_SIDE) if view else None)

    def on_get_snapshot(self, req: Request, resp: Response, serial: int) -> None:
        cutout = self._events.cutout(serial)
        _answer(resp, falcon.MEDIA_JPEG, cutout.jpeg if cutout else None)


class _Outlines:
    def __init__(self, daemon: DaemonView, views: LiveViews) -> None:
        self._daemon, self._views = daemon, views
        self._busy = threading.Lock()
        self._held: View | None = None  # a further click on the same picture is far quicker

    def on_post(self, req: Request, resp: Response) -> None:
        point, view = (_fraction(req, "x"), _fraction(req, "y")), self._view(req)
        if (outliner := self._daemon.outliner()) is None:
            raise falcon.HTTPNotFound(description="No model that outlines is configured.")
        if not self._busy.acquire(blocking=False):
            raise falcon.HTTPTooManyRequests(description="Still outlining the click before.")
        try:
            outline = outliner.outline(view.picture, points=[point])
        except Unavailable:
            raise falcon.HTTPServiceUnavailable(description="The model isn't ready. See Health.") from None
        finally:
            self._busy.release()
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


class AccessControl:
    """Falcon middleware. It runs before routing, so it covers every path."""

    def __init__(self, config: WebConfig) -> None:
        self._config = config
        self._listed = {host.lower().rstrip(".") for host in config.hosts}

    def process_request(self, req: Request, resp: Response) -> None:
        resp.set_headers(HEADERS)
        if not self._is_our_name(_host_name(f"//{req.get_header('Host', default='')}")):
            raise falcon.HTTPForbidden(description="Unknown host name. Add it to `hosts` under [web].")
        if self._is_from_another_site(req):
            raise falcon.HTTPForbidden(description="Other sites may not read this page.")
        if req.path != "/healthz" and not self._is_logged_in(req):
            raise falcon.HTTPUnauthorized(description="A password is required.", challenges=[CHALLENGE])

    def _is_our_name(self, name: str) -> bool:
        """DNS rebinding needs a name that a stranger controls, so any IP address is safe."""
        try:
            ip_address(name)
        except ValueError:
            own = socket.gethostname().lower()
            at_home = {own.partition(".")[0] + domain for domain in HOME_DOMAINS}
            return name in {"localhost", own, *at_home, *self._listed}
        return True

    def _is_from_another_site(self, req: Request) -> bool:
        if origin := req.get_header("Origin"):
            is_own = origin.lower().partition("://")[2] == req.get_header("Host", default="").lower()
            return not (is_own or _host_name(origin) in self._listed)  # a proxy may have replaced Host
        follows_link = req.path == "/" and req.get_header("Sec-Fetch-Dest") == "document"
        return req.get_header("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_link

    def _is_logged_in(self, req: Request) -> bool:
        if self._config.password is None:
            return True
        scheme, _, token = (req.auth or "").partition(" ")
        try:
            username, _, password = base64.b64decode(token).partition(b":")
        except ValueError:
            return False
        knows_password = _is_same(password, self._config.password.reveal())
        knows_name = self._config.username is None or _is_same(username, self._config.username)
        return scheme.lower() == "basic" and knows_password and knows_name


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_same(given: bytes, wanted: str) -> bool:
    """Compares digests, so that the time taken tells neither the text nor its length."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted.encode()).digest())


def describe(daemon: DaemonView) -> dict[str, Any]:
    """The body of /api/state, less its events. Addresses are withheld."""
    stats, outliner = to_plain(daemon.stats()), daemon.outliner()
    sections = stats["mqtt"], stats["outbox"], stats["health"], *stats["health"]["parts"]
    for part in (*stats["cameras"].values(), *stats["models"].values(), *sections):
        for key in part.keys() & {"problem", "reason", "cause"}:
            part[key] = _URL.sub("(address withheld)", redact(part[key]))  # its path can be a key, too
    return {
        "stats": stats,
        "cameras": [_markings(name, camera) for name, camera in daemon.config.cameras.items()],
        "outliner": outliner and outliner.name,
    }


def _markings(name: str, camera: CameraConfig) -> dict[str, Any]:
    return {
        "name": name,
        "model": camera.model,
        "zones": [{"name": key, **to_plain(zone)} for key, zone in camera.zones.items()],
        "lines": [{"name": key, **to_plain(line)} for key, line in camera.lines.items()],
        "masks": camera.motion_masks,
    }
