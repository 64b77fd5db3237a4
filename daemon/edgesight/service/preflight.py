"""What `check`, a start and a reload all require of a config: that the files it names will do."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from edgesight import limits
from edgesight.backends.plugins import require_plugin
from edgesight.cameras.sources import check_source, kind_of
from edgesight.config.alerts import check_alert_labels
from edgesight.config.document import ConfigErrors
from edgesight.config.loading import load_config
from edgesight.config.schema import CameraConfig, Config
from edgesight.config.validation import ModelSummary, check_state_models, fit_to_model
from edgesight.errors import Unavailable
from edgesight.inference.probing import make_request
from edgesight.models.catalogue import CATALOGUE, needs_prompt
from edgesight.models.reading import open_variants, warn_once
from edgesight.mqtt.connection import check_tls
from edgesight.pipeline.filters import tracked_labels
from edgesight.plumbing.tls import client_context

# With a mistake in one of these, the file that would be read is not the one that was meant.
READING_KEYS = ("path", "name", "find", "edgetpu_path", "labels_file", "task", "decoder", "mean", "std")


def load_checked(path: Path) -> Config:
    """Load a config, and check the files that it names too."""
    return load_config(path, check_files)


def check_files(config: Config, errors: ConfigErrors) -> Config:
    """Returns the config with each label spelt as its model spells it. Touches no network or device.

    A model or a source is read once for each time that the config's file is, and not again for an edit.
    """
    checked = config.file.checked if config.file else {}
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
    models = {}
    for name, settings in config.models.items():
        as_read = settings.as_loaded
        models[name] = checked[as_read] = checked.get(as_read) or _summarise(name, config, errors)
    cameras = {}
    for name, camera in config.cameras.items():
        key = f"cameras.{name}"
        if kind_of(camera.source).is_live or (camera.source, camera.watch, camera.loop) not in checked:
            _check_source(key, camera, errors)
        if not errors.found:
            checked[camera.source, camera.watch, camera.loop] = True
        check_state_models(key, camera, {name: each.task for name, each in models.items() if each}, errors)
        model = None if errors.concern(f"{key}.model") else models.get(camera.model)
        cameras[name] = fit_to_model(key, camera, model, errors) if model else camera
    config = replace(config, cameras=cameras)
    _check_alerts(config, {name: each.labels.values() for name, each in models.items() if each}, errors)
    return config


def summary_of(config: Config, model: str) -> ModelSummary | None:
    """What `check_files` found a model to hold."""
    settings = config.models.get(model)
    return config.file.checked.get(settings.as_loaded) if config.file and settings else None


def _check_alerts(config: Config, labels: Mapping[str, Collection[str]], errors: ConfigErrors) -> None:
    for name, alert in config.alerts.items():
        if camera := config.cameras.get(alert.camera):
            known = labels.get(camera.model, ())
            tracked = camera.listed_labels or (tracked_labels(camera, known) if known else set())
            if known and not camera.listed_labels:
                tracked = set(tracked).difference(*camera.groups.values()).union(camera.groups)
            for fault in check_alert_labels(f"alerts.{name}", alert, camera, tracked, labels):
                errors.add(fault.key, fault.cause)
        for url in alert.notify:
            from edgesight.alerts.notifier import check_url

            with errors.catching(f"alerts.{name}.notify"):
                check_url(url)


def try_models(config: Config) -> None:
    """Give each of the user's own files its trial on the CPU now. The daemon does so as it starts each."""
    from edgesight.inference.preview import try_on_cpu

    for name, settings in config.models.items():
        if settings.path:
            request = make_request(name, settings, config)
            for warning in try_on_cpu(request) or ():
                warn_once(f"{request.variants.primary.path}: {warning}")


def _summarise(name: str, config: Config, errors: ConfigErrors) -> ModelSummary | None:
    settings = config.models[name]
    if needs_prompt(settings) or errors.concern(*(f"models.{name}.{key}" for key in READING_KEYS)):
        return None
    try:
        with errors.catching(f"models.{name}"):
            model = open_variants(settings, download=False).primary
            require_plugin(model, config)
            return ModelSummary(model.path.name, model.task, model.labels)
    except Unavailable:
        errors.note(logging.INFO, f"model {name} is not here yet, and will be fetched at its first use")
        if settings.name and not settings.labels_file:
            entry = CATALOGUE[settings.name]
            return ModelSummary(settings.name, entry.task, dict(enumerate(settings.find)) or entry.labels)
    return None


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
