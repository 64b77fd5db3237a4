"""Runs the daemon against Mosquitto, and the baselines, each as a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from benchmarks.usage import Measured
from tests.support.broker import Broker, Message, Subscriber
from tests.support.system import EDGESIGHT, tool

SAMPLE_SECONDS = 0.1


@dataclass
class Run:
    cpu_seconds: float = 0.0
    workers_cpu_seconds: float = 0.0  # their part of it
    results: list[Message] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    memory_mb: list[float] = field(default_factory=list)  # samples, in order


class Rig:
    """All its files are in `folder`, the daemon's cache too."""

    def __init__(self, folder):
        tool("mosquitto")  # or the embedded broker would stand in
        self.folder = folder
        self._env = os.environ | {"CACHE_DIRECTORY": str(folder / "cache")}
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        self._baselines = {}

    def baseline(self, script, *arguments):
        """Its CPU seconds."""
        if (key := (script, *arguments)) not in self._baselines:
            command = [sys.executable, Path(__file__).with_name("baselines") / script, *arguments]
            env = self._env | {"OPENBLAS_NUM_THREADS": "1"}
            measured = Measured(command, env=env, stderr=subprocess.DEVNULL)
            assert measured.wait() == 0, f"{script} failed"
            self._baselines[key] = measured.cpu_seconds
        return self._baselines[key]

    def forget_baselines(self):
        self._baselines.clear()

    def play(self, clip, optimize, tables=None, **camera):
        """One camera, to the end of its file."""
        with self._daemon([{"source": str(clip), "realtime": False, **camera}], optimize, tables=tables) as (
            _,
            run,
        ):
            return run

    def watch(self, cameras, optimize, seconds, *, first_start=False, tables=None):
        """Cameras that never end, with the memory sampled meanwhile."""
        cache = {"CACHE_DIRECTORY": tempfile.mkdtemp(dir=self.folder)} if first_start else {}
        with self._daemon(cameras, optimize, cache, tables) as (daemon, run):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                run.memory_mb.append(daemon.memory_mb())
                time.sleep(SAMPLE_SECONDS)
            daemon.process.terminate()
        return run

    @contextmanager
    def _daemon(self, cameras, optimize, env=None, tables=None):
        """Waits for the daemon's exit on leaving, and only then fills in the run."""
        folder, run = Path(tempfile.mkdtemp(dir=self.folder)), Run()
        config, log = folder / "edgesight.toml", folder / "log"
        with Broker() as broker, Subscriber(broker.port) as subscriber:
            config.write_text(_config(broker.port, cameras, optimize, tables or {}))
            with log.open("w") as stderr:
                command = [*EDGESIGHT, "run", "-c", config]
                daemon = Measured(command, env=self._env | (env or {}), stderr=stderr)
            try:
                yield daemon, run
                assert daemon.wait() == 0, log.read_text()
            finally:
                daemon.process.kill()
            subscriber.catch_up()
        run.cpu_seconds = daemon.cpu_seconds
        run.workers_cpu_seconds = daemon.cpu_seconds - daemon.own_cpu_seconds
        run.results = subscriber.received("edgesight/+/+/result")
        run.events = [message.json for message in subscriber.received("edgesight/+/+/event")]
        heard = {message.topic for message in run.results}
        assert len(heard) == len(cameras), f"a camera gave no result:\n{log.read_text()}"


def has_vnni():
    """With it an int8 inference takes half as long."""
    return "vnni" in Path("/proc/cpuinfo").read_text()


def _config(port, cameras, optimize, tables):
    return tomli_w.dumps(
        {
            "device": {"state_dir": "state"},
            "mqtt": {"host": "127.0.0.1", "port": port},
            "models": {"detector": {"name": "yolox-nano", "optimize": optimize}},
            "cameras": {f"camera{number}": camera for number, camera in enumerate(cameras)},
            **tables,
        }
    )
