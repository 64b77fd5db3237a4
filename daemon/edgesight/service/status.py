"""The line that `systemctl status` shows. It holds no running figure, so it changes only with the facts."""

from edgesight.service.daemon import Daemon


def status_line(daemon: Daemon) -> str:
    cameras = {name: loop.stats() for name, loop in daemon.cameras.items()}
    absent = [
        name if camera.enabled else f"{name} (off)" for name, camera in cameras.items() if not camera.online
    ]
    parts = [f"{len(cameras) - len(absent)} of {len(cameras)} cameras online"] if cameras else []
    if absent:
        parts[0] += f" (not {', '.join(absent)})"
    for name, model in daemon.model_stats().items():
        parts.append(f"{name} on {model.backend}" if model.backend else f"{name}: {model.reason}")
    mqtt, outbox = daemon.publisher.mqtt_stats(), daemon.publisher.outbox_stats()
    parts.append(mqtt.problem or ("broker connected" if mqtt.connected else "connecting to the broker"))
    return "; ".join(filter(None, [*parts, outbox.problem]))
