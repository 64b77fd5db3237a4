"""What `check`, a start and a reload all require of a config: that the files it names will do."""

import logging
from pathlib import Path

from edgesight import limits
from edgesight.cameras.sources import check_source, kind_of
from edgesight.config.document import ConfigErrors
from edgesight.config.labels import check_labels, read_summaries
from edgesight.config.loading import load_config
from edgesight.config.schema import CameraConfig, Config
from edgesight.inference.probing import make_request
from edgesight.models.reading import warn_once
from edgesight.mqtt.tls import check_tls
from edgesight.plumbing.tls import client_context


def load_checked(path: Path) -> Config:
    """Load a config, and check the files that it names too."""
    return load_config(path, check_files)


def check_files(config: Config, errors: ConfigErrors) -> Config:
    """Check the files that a config names, and return it with labels spelt as its models spell them.

    No network or device is touched. A source is read once for a load of the file, and not again for an edit.
    """
    if len(config.cameras) > limits.CAMERAS:  # refused already, and each would cost a look at its files
        return config
    if not (config.cameras or config.web or config.served_models or errors.found):
        errors.add("cameras", "there is nothing to do; add a [cameras.NAME] table with a source")
    with errors.catching("mqtt.tls"):
        check_tls(config.mqtt)
    if config.web and config.web.cert_file:
        from edgesight.web.tls import context_for

        with errors.catching("web.cert_file"):
            context_for(config.web.cert_file, config.web.key_file)
    models = read_summaries(config, errors)
    checked = config.file.checked if config.file else {}
    for name, camera in config.cameras.items():
        if kind_of(camera.source).is_live or (camera.source, camera.watch, camera.loop) not in checked:
            _check_source(f"cameras.{name}", camera, errors)
        if not errors.found:
            checked[camera.source, camera.watch, camera.loop] = True
    config = check_labels(config, models, errors)
    for name, alert in config.alerts.items():
        for url in alert.notify:
            from edgesight.alerts.notifier import check_url

            with errors.catching(f"alerts.{name}.notify"):
                check_url(url)
    return config


def try_models(config: Config) -> None:
    """Give each of the user's own files its trial on the CPU now. The daemon does so as it starts each."""
    from edgesight.inference.preview import try_on_cpu

    for name, settings in config.models.items():
        if settings.path:
            request = make_request(name, settings, config)
            for warning in try_on_cpu(request) or ():
                warn_once(f"{request.variants.primary.path}: {warning}")


def _check_source(key: str, camera: CameraConfig, errors: ConfigErrors) -> None:
    if camera.ca_file:
        with errors.catching(f"{key}.ca_file"):
            client_context(camera.ca_file)
    if errors.concern(f"{key}.source"):
        return
    path = Path(camera.source)
    with errors.catching(f"{key}.source"):
        if kind_of(camera.source).is_live:
            check_source(camera)
        elif not path.exists():  # like any absent camera: its disk may not be mounted yet
            errors.note(logging.WARNING, f"{key}.source: {path} is not there; the daemon will wait for it")
        elif not (camera.watch or (camera.loop and path.is_dir())):  # such a folder may be filled later
            check_source(camera)
