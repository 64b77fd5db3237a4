"""From a file to a complete, valid `Config`."""

import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from edgesight import limits
from edgesight.config.schema import CameraConfig, Config, Login, ModelConfig
from edgesight.config.structuring import BadKey, resolve_path, structure
from edgesight.config.validation import validate
from edgesight.errors import InputError
from edgesight.models.catalogue import CATALOGUE, DEFAULT_DETECTOR
from edgesight.redaction import Secret

AnyLogin = TypeVar("AnyLogin", bound=Login)

CREDENTIAL_STORE = Path("/etc/credstore")
NOT_A_PATH = re.compile(r"(?i)[a-z][a-z0-9+.-]*://|libcamera:")
# tomllib takes quadratic time and memory on a long dotted key, so that is refused before it is parsed.
KEY_PART = r"""[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\."""
DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{KEY_PART}){{{limits.CONFIG_NESTING}}}")


def load_config(path: Path) -> Config:
    try:
        return config_from_table(_parse(path), path.absolute().parent)
    except BadKey as error:
        raise InputError(f"{path}: {error}") from None


def config_from_table(table: dict[str, Any], folder: Path) -> Config:
    config = _complete(structure(table, folder, Config), folder)
    validate(config)
    return config


def backend_names(model: ModelConfig, config: Config) -> tuple[str, ...]:
    return tuple(word if word in config.plugins else word.strip().lower() for word in model.backends)


def _parse(path: Path) -> dict[str, Any]:
    text = limits.read_text(path, limits.CONFIG_BYTES)
    too_deep = InputError(f"{path}: nested deeper than the limit of {limits.CONFIG_NESTING} levels")
    if DEEP_KEY.search(text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _complete(config: Config, folder: Path) -> Config:
    """Fill in what depends on other keys or other files."""
    usual_model = _usual_model(config)
    cameras = {
        name: _complete_camera(f"cameras.{name}", camera, folder, usual_model)
        for name, camera in config.cameras.items()
    }
    named = {camera.model for camera in cameras.values()} | _refining_models(config)
    models = {name: ModelConfig(name=name) for name in sorted(named) if name in CATALOGUE}
    models |= {name: _complete_model(name, model, config) for name, model in config.models.items()}
    return replace(
        config,
        cameras=cameras,
        models=models,
        mqtt=_with_password("mqtt", config.mqtt, folder),
        web=config.web and _with_password("web", config.web, folder),
    )


def _refining_models(config: Config) -> set[str]:
    return {refine.model for camera in config.cameras.values() for refine in camera.refine.values()}


def _usual_model(config: Config) -> str:
    first_stage = config.models.keys() - _refining_models(config)
    return first_stage.pop() if len(first_stage) == 1 else DEFAULT_DETECTOR


def _complete_model(name: str, model: ModelConfig, config: Config) -> ModelConfig:
    catalogue_name = model.name and model.name.strip().lower()
    if not (model.path or model.edgetpu_path) and catalogue_name is None:
        catalogue_name = name if name in CATALOGUE else DEFAULT_DETECTOR
    return replace(model, name=catalogue_name, backends=backend_names(model, config))


def _complete_camera(key: str, camera: CameraConfig, folder: Path, usual_model: str) -> CameraConfig:
    source = camera.source.strip()
    if not NOT_A_PATH.match(source):
        try:
            source = str(resolve_path(source, folder))
        except BadKey:
            raise BadKey(f"{key}.source", "expected a URL, a device, a file or a folder") from None
    return _with_password(key, replace(camera, source=source, model=camera.model or usual_model), folder)


def _with_password(key: str, login: AnyLogin, folder: Path) -> AnyLogin:
    if login.password_file is None:
        return login
    if login.password is not None:
        raise BadKey(f"{key}.password_file", "give password or password_file, not both")
    try:
        text = limits.read_text(_secret_path(login.password_file, folder), limits.SECRET_BYTES)
    except (InputError, BadKey) as error:
        raise BadKey(f"{key}.password_file", str(error)) from None
    if not (password := text.strip("\r\n")):
        raise BadKey(f"{key}.password_file", f"{login.password_file} is empty")
    return replace(login, password=Secret(password))


def _secret_path(name: str, folder: Path) -> Path:
    """The unit's credential, else the file. Outside the unit, root can still read the credential's origin."""
    credentials = Path(os.environ.get("CREDENTIALS_DIRECTORY") or folder)
    paths = (resolve_path(name, place) for place in (credentials, folder, CREDENTIAL_STORE))
    return next(filter(os.path.exists, paths), resolve_path(name, folder))
