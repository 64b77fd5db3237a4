"""The real daemon on the config that a guide shows."""

import re
import tomllib
from contextlib import ExitStack

from tests.support.broker import Broker, Subscriber
from tests.support.daemon import Daemon
from tests.support.system import ROOT, free_port, is_listening, wait_for

GUIDES = ROOT / "docs/guides"
LOGIN = {"username": "anyone", "password": "open sesame"}


def shown_config(name):
    return re.search(r"(?ms)^```toml\n(.*?)^```", (GUIDES / f"{name}.md").read_text())[1]


def added_alerts(name):
    """Those that a later step of the guide adds to its config."""
    blocks = re.findall(r"(?ms)^```toml\n(\[alerts\..*?)^```", (GUIDES / f"{name}.md").read_text())
    return tomllib.loads("".join(blocks))


def write_web_password(folder):
    (folder / "web-password").write_text(f"{LOGIN['password']}\n")


class Guide(ExitStack):
    """Only the addresses of the camera, the broker and the page differ from the guide's.

    `source_keys` are `source`, and those that say how a file is played.
    """

    def __init__(self, name, folder, **source_keys):
        super().__init__()
        tables = tomllib.loads(shown_config(name)) | added_alerts(name)
        ((camera, keys),) = tables["cameras"].items()
        tables["cameras"][camera] = {key: keys[key] for key in keys.keys() - LOGIN.keys()} | source_keys
        self._port = free_port()
        tables["web"]["listen"] = f"127.0.0.1:{self._port}"
        tables["mqtt"]["host"] = "127.0.0.1"
        write_web_password(folder)
        self.topic = f"edgesight/{tables['device']['name']}/{camera}"
        broker = self.enter_context(Broker())
        self.subscriber = self.enter_context(Subscriber(broker.port))
        self.daemon = self.enter_context(Daemon(folder, broker.port, **tables))

    def page_url(self):
        """Once the page is served."""
        wait_for(lambda: is_listening(self._port), 90)
        return f"http://127.0.0.1:{self._port}/"

    def events(self, **fields):
        sent = [message.json for message in self.subscriber.received(f"{self.topic}/event")]
        return [event for event in sent if fields.items() <= event.items()]

    def wait_event(self, **fields):
        return wait_for(lambda: self.events(**fields), 120)[0]
