"""The routes of Settings: cameras, alerts, the broker, and backups. No answer holds a stored secret."""

import base64
import secrets
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

import falcon
from falcon import Request, Response

from edgesight import limits
from edgesight.cameras import onvif
from edgesight.cameras.connector import BRANDS, CameraConnector
from edgesight.cameras.network import parse_address
from edgesight.config.loading import config_from_table
from edgesight.config.patches import CAMERA_SOURCE, in_lower_case, parse_patch, patched, refuse_local_keys
from edgesight.config.schema import CameraConfig
from edgesight.config.text import Table, value_at
from edgesight.device.commands import Edit, RenameCamera
from edgesight.drawing import encode_jpeg
from edgesight.errors import InputError, Unavailable
from edgesight.models.catalogue import CATALOGUE, WORD_DETECTOR
from edgesight.mqtt.connection import check_broker
from edgesight.plumbing.isolation import call_isolated
from edgesight.plumbing.redaction import Secret
from edgesight.values.geometry import shrunk
from edgesight.values.results import to_plain
from edgesight.web.bodies import json_body, require_edit, text_fields
from edgesight.web.daemon_view import DaemonView

PICTURE_SIDE = 640
KEPT_SOURCES = 8
SEARCH_SECONDS = 60.0


class Setup:
    """The routes under /api/setup. Each needs `edit`, and those that reach the network take turns."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon, self._busy = daemon, threading.Lock()
        self._connector = CameraConnector(lambda: daemon.config.device.state_dir)
        # A URL from ONVIF can hold a password, so it stays here.
        self._tried: OrderedDict[str, Table] = OrderedDict()
        self._upload: IO[bytes] | None = None

    def on_get(self, req: Request, resp: Response) -> None:
        require_edit(self._daemon)
        config = self._daemon.config
        detectors = [k for k, entry in CATALOGUE.items() if entry.task == "detection" and k != WORD_DETECTOR]
        resp.media = {
            "cameras": [_describe(name, camera) for name, camera in config.cameras.items()],
            "alerts": [
                to_plain(replace(alert, notify=()))
                | {"name": name, "notify": [u.reveal().partition(":")[0] for u in alert.notify]}
                for name, alert in config.alerts.items()
            ],
            "mqtt": {key: getattr(config.mqtt, key) for key in ("enabled", "host", "port", "username")}
            | {"has_password": config.mqtt.password is not None},
            "models": list(dict.fromkeys([*sorted(config.first_stage_models), *detectors])),
            "brands": list(BRANDS),
            "has_onvif": onvif.is_installed(),
            "location": config.device.location,
            "pictures": config.pictures and {"clips": config.pictures.clips},
            "has_password": bool(config.web and config.web.password),
        }

    def on_post(self, req: Request, resp: Response) -> None:
        """Apply a merge patch to the config."""
        require_edit(self._daemon)
        self._daemon.commands.run(Edit(parse_patch(json_body(req)), "page"))
        self.on_get(req, resp)

    def on_post_search(self, req: Request, resp: Response) -> None:
        """The cameras that are plugged in, or only if asked, those on the network."""
        (where,) = text_fields(req, "where")
        with self._turn():
            if where == "network" and not onvif.is_installed():
                raise InputError("ONVIF isn't installed on this board, so give the camera's brand or its URL")
            target = "onvif:search" if where == "network" else "discovery:list_local"
            found = call_isolated(f"edgesight.cameras.{target}", timeout=SEARCH_SECONDS)
        in_use = {_host(camera): name for name, camera in self._daemon.config.cameras.items()}
        resp.media = [
            each | {"camera": in_use.get(_host(CameraConfig(source=each.get("source") or each["address"])))}
            for each in found
        ]

    def on_post_trial(self, req: Request, resp: Response) -> None:
        """A picture from a camera, and the token by which `on_post_camera` saves it."""
        keys = "way", "address", "brand", "username", "password", "camera"
        way, address, brand, username, password, name = text_fields(req, *keys)
        camera = CameraConfig(
            source=address.strip(), username=username or None, password=Secret(password) if password else None
        )
        # A camera that is in the config already is tried under its masks.
        known = self._daemon.config.cameras
        on_host = [each for each in known.values() if _host(each) == _host(camera)]
        on_host.sort(key=lambda each: _stream(each) != _stream(camera))  # a recorder has several
        if earlier := known.get(name) or next(iter(on_host), None):
            camera = replace(
                camera, **{k: getattr(earlier, k) for k in ("rotate", "flip", "privacy_masks", "withheld")}
            )
        with self._turn():
            if way == "onvif":
                tried = self._connector.by_onvif(address, camera)
            elif way == "brand":
                tried = self._connector.by_brand(brand, address, camera)
            else:
                if not CAMERA_SOURCE.fullmatch(camera.source):
                    raise InputError(
                        "give the camera's URL, such as rtsp://192.168.1.20/stream. "
                        "A file can be set only in the config file"
                    )
                tried = self._connector.by_source(camera)
            self._tried[token := secrets.token_hex(8)] = {
                "source": tried.source,
                "username": username or None,
                "password": password or None,
            }
            while len(self._tried) > KEPT_SOURCES:
                self._tried.popitem(last=False)
        size = tried.picture.width, tried.picture.height
        jpeg = encode_jpeg(tried.picture.rgb(shrunk(size, PICTURE_SIDE)))
        resp.media = {
            "token": token,
            "picture": base64.b64encode(jpeg).decode(),
            "size": size,
            "note": tried.note,
        }

    def on_post_camera(self, req: Request, resp: Response) -> None:
        """Add a camera, give one another source, or rename one."""
        require_edit(self._daemon)
        name, was, token = text_fields(req, "name", "was", "token")
        config = self._daemon.config
        if (name := name.strip()) != was and name in config.cameras:
            raise InputError(f"there is a camera called {name} already")
        if token and token not in self._tried:
            raise InputError("try the camera again first")
        if was and was != name:
            self._daemon.commands.run(RenameCamera(was, name))
        if token:
            self._daemon.commands.run(Edit(parse_patch({"cameras": {name: self._tried[token]}}), "page"))
        self.on_get(req, resp)

    def on_post_broker(self, req: Request, resp: Response) -> None:
        """Log in to the broker as it would be with these [mqtt] keys."""
        patch, file = parse_patch({"mqtt": json_body(req)}), self._daemon.config.file
        with self._turn():
            assert file
            refuse_local_keys(file.table, patch)
            keys = value_at(in_lower_case(patched(file.table, patch)), ("mqtt",))
            if problem := check_broker(config_from_table({"mqtt": keys}, file.path.parent).mqtt):
                raise Unavailable(problem)
        resp.media = {}

    def on_post_phone(self, req: Request, resp: Response) -> None:
        """Send a notification to this URL, or to an alert's."""
        from edgesight.alerts.notifier import check_url, notify

        url, name = text_fields(req, "url", "alert")
        with self._turn():
            refuse_local_keys({}, {"alerts": {name or "new": {"notify": [url]}}})
            stored = alert.notify if (alert := self._daemon.config.alerts.get(name)) else ()
            for each in stored if stored and not url else [Secret(url.strip())]:
                check_url(each)
                if cause := notify(each, self._daemon.config.device.name, "This is a test from edgesight."):
                    raise Unavailable(f"it wasn't delivered: {cause}")
        resp.media = {}

    def on_get_backup(self, req: Request, resp: Response) -> None:
        with self._turn(), ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=self._daemon.config.device.state_dir))
            self._daemon.back_up(file)
            on_failure.pop_all()  # the server closes it
        resp.content_type, resp.downloadable_as = "application/zip", "edgesight-backup.zip"
        resp.content_length = file.tell()
        file.seek(0)
        resp.stream = file

    def on_post_backup(self, req: Request, resp: Response) -> None:
        """Take a piece of a backup, and restore it after the last. Pieces keep each request small."""
        require_edit(self._daemon)
        if req.content_type != "application/zip":
            raise falcon.HTTPUnsupportedMediaType(description="Expected application/zip.")
        at, size = (req.get_param_as_int(key, required=True, min_value=0) for key in ("at", "size"))
        with self._turn():
            if size > limits.UPLOAD_BYTES:
                raise InputError(
                    f"it is over {limits.describe_size(limits.UPLOAD_BYTES)}; use `edgesight restore`"
                )
            if not at:
                self._upload = tempfile.TemporaryFile(dir=self._daemon.config.device.state_dir)  # noqa: SIM115
            if self._upload is None or self._upload.tell() != at:
                raise InputError("a piece is missing, so send the backup again")
            self._upload.write(req.bounded_stream.read())
            if self._upload.tell() >= size:
                upload, self._upload = self._upload, None
                with upload:
                    self._daemon.restore(upload)
        resp.media = {}

    @contextmanager
    def _turn(self) -> Iterator[None]:
        require_edit(self._daemon)
        if not self._busy.acquire(timeout=limits.WEB_TIMEOUT_SECONDS):
            raise Unavailable("another search or test is still running")
        try:
            yield
        except OSError as error:
            raise Unavailable(f"{error.filename or 'the disk'}: {error.strerror}") from None
        finally:
            self._busy.release()


def _host(camera: CameraConfig) -> str:
    """A camera's host, device or file."""
    try:
        host = parse_address(camera).host if "://" in camera.source else camera.source
    except InputError:
        return ""
    return host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() and "." in host else host


def _stream(camera: CameraConfig) -> str:
    """The part of a camera's URL after the host."""
    return camera.source.partition("://")[2].partition("/")[2]


def _describe(name: str, camera: CameraConfig) -> dict[str, Any]:
    places = {kind: list(getattr(camera, kind)) for kind in ("zones", "lines", "states", "refine")}
    return {"name": name, "place": _host(camera), "model": camera.model, "rotate": camera.rotate, **places}
