"""The page's server, which takes the cameras' reports and holds the port."""

import logging
import math
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server

from edgesight import limits
from edgesight.cameras.frame import Frame
from edgesight.config.schema import Config, WebConfig, parse_listen
from edgesight.device.state import Feed
from edgesight.errors import EdgesightError, InputError
from edgesight.values.results import Report
from edgesight.values.stats import PageStats
from edgesight.web.access import AccessControl
from edgesight.web.daemon_view import DaemonView
from edgesight.web.live import LiveViews
from edgesight.web.recent_events import RecentEvents
from edgesight.web.routes import make_app

if TYPE_CHECKING:
    from edgesight.web.tls import TlsRelay

log = logging.getLogger(__name__)


IP_FREEBIND = 15  # from Linux's in.h
SPARE_THREADS = 4  # besides one for each viewer, which waits for its next frame
SPARE_CONNECTIONS = 16

logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait


class WebServer:
    """The live page, which the daemon gives each report to."""

    def __init__(self, config: WebConfig, daemon: DaemonView) -> None:
        self._config, self._state_dir = config, daemon.config.device.state_dir
        self._views = LiveViews(daemon.is_enabled)
        self._events = RecentEvents()
        self._events.load(daemon.state.history.path, daemon.config.cameras)
        self._access = AccessControl(config, self._state_dir, daemon.commands)
        self._app = make_app(config, self._access, daemon, self._views, self._events)
        self._listener: HttpListener | None = None
        self._problem: str | None = None

    def listen(self) -> None:
        """Take the port, unless that is done. Call it often: a port that is busy may come free."""
        if self._listener:
            return
        try:
            self._listener, self._problem = HttpListener(self._app, self._config, self._state_dir), None
        except EdgesightError as error:
            if str(error) != self._problem:
                log.error("%s; trying again", error)
            self._problem = str(error)
        else:
            log.info("the live page listens on %s", self._config.listen)

    def stats(self) -> PageStats:
        """The page's part of `stats`."""
        return PageStats(listening=self._listener is not None, problem=self._problem)

    def configure(self, config: Config) -> None:
        """Follow the password, a renewed certificate, and the tables other than [web]."""
        self._access.configure(config.web or self._config)
        if self._listener and self._config.cert_file:
            self._listener.reread_certificate(self._config.cert_file, self._config.key_file)
        self._events.keep_thumbnails_of(config.cameras)

    def close(self) -> None:
        """Stop serving."""
        self._views.close()
        if self._listener:
            self._listener.close()

    def is_watched(self, camera: str) -> bool:
        """Whether someone has a camera's live picture open."""
        return self._views.is_watched(camera)

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Show a report. This is the camera's thread, so it encodes nothing and waits for no viewer."""
        picture = frame.picture if frame else None
        self._events.add(feed.camera, picture, report.events)
        self._views.update(feed.camera, picture, report)
        return report


class HttpListener:
    """Runs Waitress on a thread, until `close` frees the port.

    Waitress has no public way to stop its loop from another thread, nor to limit how long a request may take
    to arrive. This class and `_RequestTimeoutChannel` use its internals for those, and nothing else does.
    """

    def __init__(self, app: WSGIApplication, config: WebConfig, state_dir: Path) -> None:
        self._sockets: dict[int, Any] = {}
        self._app = app
        self._relay: TlsRelay | None = None
        capacity = config.max_viewers * limits.WEB_CONNECTIONS_PER_VIEWER + SPARE_CONNECTIONS
        if config.has_tls:
            from edgesight.web import tls

            context, public = tls.server_context(config, state_dir), _bind(config.listen)
            listener = socket.create_server(("127.0.0.1", 0))
            self._relay = tls.TlsRelay(public, context, listener.getsockname()[1], capacity)
        else:
            listener = _bind(config.listen)
        server = create_server(
            self._behind_relay if self._relay else app,
            map=self._sockets,
            sockets=[listener],
            url_scheme="https" if self._relay else "http",
            ident="edgesight",
            threads=config.max_viewers + SPARE_THREADS,
            connection_limit=capacity,
            max_request_header_size=limits.WEB_HEADER_BYTES,
            max_request_body_size=limits.WEB_BODY_BYTES,
            outbuf_high_watermark=limits.MIB,
            channel_timeout=limits.WEB_TIMEOUT_SECONDS,
            cleanup_interval=1,
            log_socket_errors=False,
        )
        assert isinstance(server, BaseWSGIServer)
        server.channel_class = _RequestTimeoutChannel
        self._server: Any = server
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="web", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop serving and free the port, without waiting for answers in the making."""
        self._closing = True
        if self._relay:
            self._relay.close()
        self._server.pull_trigger()
        self._thread.join()
        for channel in list(self._server.active_channels.values()):
            channel.handle_close()
        self._server.socket.close()
        threading.Thread(target=self._retire, name="web closing", daemon=True).start()

    def reread_certificate(self, cert_file: Path, key_file: Path | None) -> None:
        """Load the certificate for new connections. If it can't be used, the one in hand stays."""
        from edgesight.web import tls

        assert self._relay
        with suppress(InputError):
            self._relay.context = tls.context_for(cert_file, key_file)

    def _behind_relay(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        """Give the application the client's own address."""
        assert self._relay
        environ["REMOTE_ADDR"] = self._relay.clients.get(int(environ["REMOTE_PORT"]), environ["REMOTE_ADDR"])
        return self._app(environ, respond)

    def _serve(self) -> None:
        while not self._closing:
            wasyncore.loop(timeout=1, use_poll=True, map=self._sockets, count=1)

    def _retire(self) -> None:
        """Wait for Waitress's threads, and only then close the wake-up pipe that they write to."""
        self._server.task_dispatcher.shutdown(timeout=math.inf)
        self._server.close()


class _RequestTimeoutChannel(HTTPChannel):
    """Times a request from its first byte, so that a trickle can't hold a connection for ever."""

    def handle_read(self) -> None:
        unfinished, since = self.request, self.last_activity
        super().handle_read()
        if unfinished is not None and self.request is unfinished:
            self.last_activity = since


def _bind(listen: str) -> socket.socket:
    address, port = parse_listen(listen)
    server = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)  # at boot, the address may not be ours yet
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * limits.WEB_TIMEOUT_SECONDS)
        server.bind((str(address), port))
        server.listen()
    except OSError as error:
        server.close()
        raise EdgesightError(f"web.listen: can't listen on {listen}: {error.strerror}") from None
    return server
