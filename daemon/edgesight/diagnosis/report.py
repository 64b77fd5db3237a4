"""The sections of `doctor`'s report. Each does its work as it is read, so lines can be shown as they come."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from edgesight.config.schema import Config, MqttConfig
from edgesight.diagnosis.backends import check_backends
from edgesight.diagnosis.cameras import check_configured_cameras, check_local_cameras
from edgesight.diagnosis.checks import Check
from edgesight.diagnosis.software import check_board, check_libraries
from edgesight.mqtt.connection import address, check_broker


def diagnose(config: Config, config_file: Path | None) -> dict[str, Iterator[Check]]:
    """With no config file, nothing touches the network."""
    sections = {
        "board": check_board(),
        "runtime": check_libraries(),
        "backends": check_backends(config),
        "cameras": check_local_cameras(),
    }
    if config_file:
        configured = check_configured_cameras(config, config_file)
        sections["cameras"] = itertools.chain(sections["cameras"], configured)
        sections["broker"] = _check_broker(config.mqtt)
    return sections


def _check_broker(mqtt: MqttConfig) -> Iterator[Check]:
    if problem := check_broker(mqtt):
        yield Check(
            address(mqtt), "failed", problem, "check [mqtt] in the config, and that the broker is running"
        )
    else:
        yield Check(address(mqtt), "ok", "it accepted the connection")
