"""The real daemon, as a process that talks to a test's own broker."""

import os
import signal
import subprocess
import tomllib

import psutil
import pytest
import tomli_w

from tests.support.system import EDGESIGHT, wait_for

DEVICE = "shed"
BASE = f"edgesight/{DEVICE}"


class Daemon:
    """`edgesight run` on a config of `tables`, with its topics under BASE and its state in `folder`."""

    def __init__(self, folder, port, *, env=None, prefix=(), program=EDGESIGHT, **tables):
        folder.mkdir(parents=True, exist_ok=True)
        self.config_path = folder / "edgesight.toml"
        self.process = None
        self._log_path = folder / "edgesight.log"
        self._command = [*prefix, *program, "run", "-c", self.config_path]
        self._env = env or {}
        self._usual = {
            "device": {"name": DEVICE, "state_dir": "state"},
            "mqtt": {"host": "127.0.0.1", "port": port, "stats_interval": 0.5, "backlog_delay": 0},
        }
        self.configure(**tables)

    def configure(self, **tables):
        merged = tables | {name: keys | tables.get(name, {}) for name, keys in self._usual.items()}
        self.config_path.write_text(tomli_w.dumps(_with_paths_as_text(merged)))

    @property
    def tables(self):
        """What the config's file holds now."""
        return tomllib.loads(self.config_path.read_text())

    def start(self):
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=os.environ | self._env)
        return self

    def reload(self, **tables):
        if tables:
            self.configure(**tables)
        self.process.send_signal(signal.SIGHUP)

    def wait(self, seconds=150):
        """The exit code."""
        return self.process.wait(seconds)

    def stop(self):
        self.process.terminate()
        return self.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_log(self, text, seconds=30):
        wait_for(lambda: text in self.log, seconds)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        print(self.log)


def _with_paths_as_text(value):
    if isinstance(value, dict):
        return {key: _with_paths_as_text(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@pytest.fixture
def run_daemon(tmp_path, broker):
    """A function that starts a daemon on the `broker` fixture: `run_daemon(cameras=..., models=...)`."""
    started = []

    def start(folder="daemon", **options):
        started.append(Daemon(tmp_path / folder, broker.port, **options).start())
        return started[-1]

    yield start
    for daemon in started:
        daemon.__exit__()
