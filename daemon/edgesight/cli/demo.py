import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from edgesight.cameras.sources import kind_of
from edgesight.config.faults import BadKey, Faults
from edgesight.config.loading import config_from_table
from edgesight.demo.stage import set_stage
from edgesight.demo.transcript import Transcript
from edgesight.errors import InputError
from edgesight.mqtt.embedded import embedded_broker, free_port
from edgesight.service.lifecycle import Service, exit_at_once
from edgesight.service.preflight import check_files

WARM_UP_SECONDS = 15.0


@click.command(short_help="Run the daemon on a sample clip, with nothing to set up.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=1e9),
    default=140,
    metavar="N",
    help="How long to run after the first result; 0 is until Ctrl-C. Default: 140, the sample clip's length.",
)
@click.option("--source", metavar="S", help="A webcam, URL, file or folder. Default: a sample clip.")
@click.option("--raw", is_flag=True, help="Print every MQTT topic, and not only events.")
def command(seconds: float, source: str | None, raw: bool) -> None:
    """Run the daemon with its own broker and live page, and print the events that it publishes."""
    with tempfile.TemporaryDirectory(prefix="edgesight-demo-") as folder, embedded_broker() as port:
        page = f"127.0.0.1:{free_port()}"
        table = {
            "device": {"name": "demo", "state_dir": folder},
            "mqtt": {"host": "127.0.0.1", "port": port, "home_assistant": False},
            "web": {"listen": page},
            **set_stage(Path(folder), source, click.echo),
        }
        try:
            config = config_from_table(table, Path.cwd())
        except BadKey as error:
            raise InputError(f"--source: {error.cause}") from None
        _refuse_missing_file(config.cameras["camera"].source)
        faults = Faults()
        config = check_files(config, faults)
        faults.raise_first()
        service, transcript = Service(lambda: config), Transcript(_say, raw=raw)
        signal.signal(signal.SIGHUP, lambda *_: service.stop())  # here it means that the terminal is gone
        if seconds:
            threading.Thread(target=_stop_after, args=(seconds, transcript, service), daemon=True).start()
        addresses = f"Live page: http://{page}/   Broker: 127.0.0.1:{port}   Ctrl-C stops."
        with _pinned(addresses), transcript.listening(port, f"{config.mqtt.prefix}/#"):
            service.run()
    click.secho("\nSummary", bold=True)
    click.echo("\n".join(f"  {line}" for line in transcript.summary()))
    click.echo("To try your own camera, add --source. `sudo scripts/install` sets up the service.")
    exit_at_once()


@contextmanager
def _pinned(line: str) -> Iterator[None]:
    """On a terminal, the line stays at the bottom while events and logs scroll by above it."""
    if not sys.stdout.isatty():
        click.echo(line)
        yield
        return
    with (
        tqdm(desc=line, bar_format="{desc}", file=sys.stdout, leave=False, dynamic_ncols=True),
        logging_redirect_tqdm(),
    ):
        yield


def _say(line: str) -> None:
    tqdm.write(line)
    sys.stdout.flush()


def _refuse_missing_file(source: str) -> None:
    if not (kind_of(source).is_live or Path(source).exists()):
        raise InputError(f"--source: {source}: no such file or folder")


def _stop_after(seconds: float, transcript: Transcript, service: Service) -> None:
    transcript.has_result.wait(WARM_UP_SECONDS)
    time.sleep(seconds)
    service.stop()
