import signal
import tempfile
import threading
import time
from pathlib import Path

import click

from edgesight.cameras.sources import kind_of
from edgesight.config.loading import config_from_table
from edgesight.config.structuring import BadKey
from edgesight.demo.stage import set_stage
from edgesight.demo.transcript import Transcript
from edgesight.errors import InputError
from edgesight.mqtt.embedded import embedded_broker, free_port
from edgesight.service.lifecycle import Service, exit_at_once
from edgesight.service.preflight import check_files

WARM_UP_SECONDS = 15.0


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=1e9),
    default=140,
    metavar="N",
    help="How long to run after the first result; 0 is until Ctrl-C. Default: 140, the sample clip's length.",
)
@click.option("--source", metavar="S", help="A webcam, URL, file or folder. Default: a sample clip.")
def command(seconds: float, source: str | None) -> None:
    """Run the daemon with no set-up, and print what an MQTT subscriber receives."""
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
        config = check_files(config)
        service, transcript = Service(lambda: config), Transcript(click.echo)
        signal.signal(signal.SIGHUP, lambda *_: service.stop())  # here it means that the terminal is gone
        click.secho(f"Live page: http://{page}/   Broker: 127.0.0.1:{port}   Ctrl-C stops.", bold=True)
        if seconds:
            threading.Thread(target=_stop_after, args=(seconds, transcript, service), daemon=True).start()
        with transcript.listening(port, f"{config.mqtt.prefix}/#"):
            service.run()
    exit_at_once()


def _refuse_missing_file(source: str) -> None:
    if not (kind_of(source).is_live or Path(source).exists()):
        raise InputError(f"--source: {source}: no such file or folder")


def _stop_after(seconds: float, transcript: Transcript, service: Service) -> None:
    transcript.has_result.wait(WARM_UP_SECONDS)
    time.sleep(seconds)
    service.stop()
