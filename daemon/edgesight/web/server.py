"""The page's life in the daemon: it takes reports from the cameras, and holds the port."""

import logging

from edgesight.cameras.frame import Frame
from edgesight.config.schema import WebConfig
from edgesight.reports import Report
from edgesight.web.events import RecentEvents
from edgesight.web.listener import Listener
from edgesight.web.live import LiveViews
from edgesight.web.routes import make_app
from edgesight.web.state import Observed

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, config: WebConfig, daemon: Observed) -> None:
        self._config = config
        self._views = LiveViews()
        self._events = RecentEvents()
        self._app = make_app(config, daemon, self._views, self._events)

    def start(self) -> None:
        """Raises EdgesightError if the port can't be had."""
        self._listener = Listener(self._app, self._config)
        log.info("the live page listens on %s", self._config.listen)

    def close(self) -> None:
        self._views.close()
        self._listener.close()

    def observe(self, camera: str, frame: Frame | None, report: Report) -> None:
        """Runs on the camera's thread, so it encodes nothing and waits for no viewer."""
        picture = frame.picture if frame else None
        self._events.add(camera, picture, report.events)
        self._views.update(camera, picture, report)
