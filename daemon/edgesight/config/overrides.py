"""The model that a command or `edgesight.load` names, with the keys given beside it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgesight.config.faults import Faults
from edgesight.config.loading import backend_names
from edgesight.config.schema import Config, ModelConfig
from edgesight.config.structuring import structure
from edgesight.config.validation import check_model
from edgesight.errors import InputError
from edgesight.models.catalogue import is_promptable, model_settings


def choose_model(model: str, config: Config, keys: Mapping[str, Any]) -> tuple[str, ModelConfig]:
    """The name and settings of a path, a catalogue name or a model of `config`. None leaves a key unset."""
    settings = config.models.get(model) or model_settings(model)
    name = model if model in config.models else settings.name or Path(model).stem
    if is_promptable(settings):
        raise InputError(f"{name} outlines what is pointed at; use it with `edgesight segment`")
    table = {key: _as_toml(value) for key, value in keys.items() if value not in (None, ())}
    if isinstance(backends := table.get("backends"), str):
        table["backends"] = backends.split(",")
    faults = Faults()
    given = structure(table, Path(), ModelConfig, faults)
    faults.raise_first()
    settings = replace(settings, **{key.lower(): getattr(given, key.lower()) for key in table})
    settings = replace(settings, backends=backend_names(settings, config))
    if fault := next(check_model("", settings, config), None):
        raise fault
    return name, settings


def _as_toml(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(value) if isinstance(value, tuple) else value
