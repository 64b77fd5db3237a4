"""From a file, or from a command's options, to complete and valid settings."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from edgesight import limits
from edgesight.config.alerts import completed, plain_words
from edgesight.config.document import ConfigErrors, Document
from edgesight.config.edits import with_edits
from edgesight.config.labels import check_labels, read_summaries
from edgesight.config.schema import (
    NO_MODEL,
    CameraConfig,
    Config,
    LoadedFile,
    Login,
    ModelConfig,
    is_decoder_file,
)
from edgesight.config.structuring import resolve_path, structure
from edgesight.config.taught import check_taught, with_taught_model
from edgesight.config.text import Table
from edgesight.config.validation import check_has_words, check_model, validate
from edgesight.errors import BadKey, InputError, suggest
from edgesight.inference.defaults import ANY_BACKEND, default_detector
from edgesight.models.catalogue import CATALOGUE, is_promptable, model_settings, needs_prompt
from edgesight.plumbing.files import (
    CREDENTIAL_STORE,
    INSTALLED_CONFIG,
    INSTALLED_STATE,
    read_text,
    state_folder,
)
from edgesight.plumbing.redaction import MASK, Secret, is_address

Check = Callable[[Config, ConfigErrors], Config]
AnyLogin = TypeVar("AnyLogin", bound=Login)

NOT_A_PATH = re.compile(r"\w+://|libcamera:")


def load_config(path: Path, check: Check | None = None) -> Config:
    """Load and validate a config file. Raises InputError with every mistake, including those of `check`."""
    document, errors = Document(path, text := read_text(path, limits.CONFIG_BYTES)), ConfigErrors()
    file = LoadedFile(path.absolute(), text)
    config = _build(document.table, file.path.parent, errors, file, check)
    document.check(errors.found)
    config = with_edits(
        config, lambda table: config_from_table(table, file.path.parent, file, check or _check_only_labels)
    )
    for problem in config.file.problems if config.file else ():
        errors.note(logging.WARNING, problem)
    errors.log_notes()
    return config


def _check_only_labels(config: Config, errors: ConfigErrors) -> Config:
    """Set aside the same old edits as the daemon does. A model's own faults are left to whoever runs it."""
    check_labels(config, read_summaries(config, ConfigErrors()), errors)
    return config  # with its labels as written, like one that had no edits


def read_outline(path: Path, text: str | None = None) -> Config:
    """A config's keys as they stand, for a command that needs neither its models nor its passwords."""
    file = LoadedFile(path.absolute(), read_text(path, limits.CONFIG_BYTES) if text is None else text)
    document, errors = Document(path, file.text), ConfigErrors()
    config = _outline(document.table, file.path.parent, errors, file)
    document.check(errors.found)
    return config


def _outline(table: Table, folder: Path, errors: ConfigErrors, file: LoadedFile | None) -> Config:
    config = structure(table, folder, Config, errors)
    device = config.device
    is_installed = file and file.path == INSTALLED_CONFIG and INSTALLED_STATE.is_dir()
    if is_installed and "STATE_DIRECTORY" not in os.environ and device.state_dir == state_folder():
        device = replace(device, state_dir=INSTALLED_STATE)
    pictures = config.pictures
    if pictures and not pictures.folder:
        pictures = replace(pictures, folder=device.state_dir / "pictures")
    models = {
        name: _with_decoder_in(folder, f"models.{name}", model, errors)
        for name, model in config.models.items()
    }
    return replace(config, device=device, pictures=pictures, models=models, file=file)


def _with_decoder_in(folder: Path, key: str, model: ModelConfig, errors: ConfigErrors) -> ModelConfig:
    """Resolve a decoder file's path against `folder`, or put a family's name in lower case."""
    if not is_decoder_file(model.decoder):
        return replace(model, decoder=model.decoder and model.decoder.strip().lower())
    with errors.catching(f"{key}.decoder"):
        return replace(model, decoder=str(resolve_path(model.decoder, folder)))
    return replace(model, decoder=None)


def config_from_table(
    table: Table, folder: Path, file: LoadedFile | None = None, check: Check | None = None
) -> Config:
    """Build and validate a config from parsed TOML. Raises BadKey for the first mistake."""
    errors = ConfigErrors()
    config = _build(table, folder, errors, file, check)
    if errors.found:
        raise errors.found[0]
    return config


def with_one_camera(config: Config, name: str | None, keys: Mapping[str, Any]) -> Config:
    """The config with only this camera, or if it has none, one with the defaults.

    `keys` are those of a [cameras] table, and replace the camera's own. None leaves a key unset, and `model`
    may also be a path.
    """
    if name is None and len(config.cameras) > 1:
        raise InputError(f"the config has several cameras, so name one: {', '.join(config.cameras)}")
    if name is not None and name not in config.cameras:
        raise InputError(f'no camera "{name}"{suggest(name, config.cameras) or "; name its config too"}')
    name = name or next(iter(config.cameras), "camera")
    changes = _camera_changes(keys)
    camera, models = replace(config.cameras.get(name) or CameraConfig(source=""), **changes), config.models
    if "model" in changes and camera.has_own_model:
        chosen, settings = choose_model(camera.model, config, {})
        chosen = camera.model if chosen in models else chosen  # a file must not displace its namesake
        camera, models = replace(camera, model=chosen), models | {chosen: settings}
    camera = replace(camera, model=camera.model or _usual_model(config, ConfigErrors()))
    models = {each: model_settings(each) for each in camera.model_names & CATALOGUE.keys()} | models
    if camera.main_model in models and is_promptable(models[camera.main_model]):
        raise InputError(f"{camera.model} only outlines what a detector found; give the config a camera")
    config = replace(config, cameras={name: camera}, models=models)
    for fault in validate(replace(config, alerts={})) if changes else ():
        if fault.key.startswith(prefix := f"cameras.{name}."):
            raise BadKey(fault.key.removeprefix(prefix), fault.cause)
    return config


def _camera_changes(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Each given key's value in the schema's own types."""
    table = {key.lower(): _as_toml(value) for key, value in keys.items() if value is not None}
    if not isinstance(source := table.get("source", "."), str):  # `structure` can't go on without it
        raise BadKey("source", 'expected a URL or a path, such as "/dev/video0"')
    errors = ConfigErrors()
    given = structure(table | {"source": source}, Path(), CameraConfig, errors)
    errors.raise_first()
    given = _complete_camera("", given, Path().absolute(), "", errors)
    errors.raise_first()
    names = [*table, "password"] if "password_file" in table else table
    return {name: getattr(given, name) for name in names}


def _normalise_names(model: ModelConfig, config: Config) -> ModelConfig:
    backends = tuple(word if word in config.plugins else word.strip().lower() for word in model.backends)
    model = replace(model, find=tuple(" ".join(words.split()) for words in model.find))
    return replace(model, backends=backends)


def _build(
    table: Table, folder: Path, errors: ConfigErrors, file: LoadedFile | None, check: Check | None
) -> Config:
    config = _with_taught_models(_complete(_outline(table, folder, errors, file), folder, errors), errors)
    config = replace(config, models=dict(_with_default_thresholds(config.models, table)))
    errors.extend(validate(config))
    return check(config, errors) if check else config


def _with_taught_models(config: Config, errors: ConfigErrors) -> Config:
    cameras, models, folders = {}, dict(config.models), set()
    for camera_name, camera in config.cameras.items():
        states = dict(camera.states)
        for name, state in camera.states.items():
            faults = list(check_taught(key := f"cameras.{camera_name}.states.{name}", state))
            if state.examples in folders:
                faults.append(BadKey(f"{key}.examples", "another state has the same"))
            errors.extend(faults)
            if state.examples and not faults:
                folders.add(state.examples)
                states[name], model = with_taught_model(name, state, config.device.state_dir)
                if model:
                    models[str(states[name].model)] = model
        cameras[camera_name] = replace(camera, states=states)
    return replace(config, cameras=cameras, models=models)


def _with_default_thresholds(
    models: Mapping[str, ModelConfig], table: Table
) -> Iterator[tuple[str, ModelConfig]]:
    """Give each catalogue model its own default threshold, unless the table sets one."""
    given = next((value for key, value in table.items() if key.lower() == "models"), None)
    for name, model in models.items():
        keys = given.get(name) if isinstance(given, dict) else None
        has_own = isinstance(keys, dict) and "threshold" in map(str.lower, keys)
        entry = CATALOGUE.get(model.name or "")
        yield name, model if has_own or not entry else replace(model, threshold=entry.threshold)


def _complete(config: Config, folder: Path, errors: ConfigErrors) -> Config:
    """Fill in what depends on other keys or other files."""
    tables = {name: _complete_model(name, model, config, errors) for name, model in config.models.items()}
    config = replace(config, models=tables)
    is_needed = not all(camera.model for camera in config.cameras.values())
    usual_model = _usual_model(config, errors) if is_needed else ""
    cameras = {
        name: _complete_camera(f"cameras.{name}", camera, folder, usual_model, errors)
        for name, camera in config.cameras.items()
    }
    named = {camera.model for camera in cameras.values()} | _second_models(config)
    models = {name: ModelConfig(name=name) for name in sorted(named) if name in CATALOGUE}
    return replace(
        config,
        cameras=cameras,
        models=models | tables,
        alerts={name: completed(alert, config) for name, alert in config.alerts.items()},
        mqtt=_with_password("mqtt", config.mqtt, folder, errors),
        web=config.web and _with_password("web", config.web, folder, errors),
    )


def _second_models(config: Config) -> set[str]:
    return {model for camera in config.cameras.values() for model in camera.second_models}


def _usual_model(config: Config, errors: ConfigErrors) -> str:
    """The model of a camera that names none. The config's models must be complete."""
    on_request = {name for name, model in config.models.items() if needs_prompt(model)}
    first_stage = config.models.keys() - _second_models(config) - on_request
    if len(first_stage) == 1:
        return first_stage.pop()
    return _explained_default("a camera with no `model`", ANY_BACKEND, config, errors)


def _explained_default(subject: str, settings: ModelConfig, config: Config, errors: ConfigErrors) -> str:
    choice = default_detector(config, settings)
    errors.note(logging.INFO, f"{subject} gets {choice}")
    return choice.name


def _complete_model(name: str, model: ModelConfig, config: Config, errors: ConfigErrors) -> ModelConfig:
    model = _normalise_names(model, config)
    catalogue_name = model.name and model.name.strip().lower()
    if not (model.path or model.edgetpu_path) and catalogue_name is None:
        subject = f"models.{name} has no `name` or `path`, so it"
        catalogue_name = name if name in CATALOGUE else _explained_default(subject, model, config, errors)
    return replace(model, name=catalogue_name)


def _complete_camera(
    key: str, camera: CameraConfig, folder: Path, usual_model: str, errors: ConfigErrors
) -> CameraConfig:
    source = camera.source.strip()
    if not NOT_A_PATH.match(source):
        try:
            source = str(_source_path(source, folder))
        except InputError as error:
            errors.add(f"{key}.source", str(error))
            source = MASK  # no later check may quote it
    model = NO_MODEL if camera.states and camera.model.strip().lower() == NO_MODEL else camera.model
    camera = replace(camera, source=source, model=model or usual_model, modes=plain_words(camera.modes))
    return _with_password(key, camera, folder, errors)


def _source_path(source: str, folder: Path) -> Path:
    try:
        path = resolve_path(source, folder)
    except BadKey:
        raise InputError("expected a URL, a device, a file or a folder") from None
    if is_address(source, folder):
        raise InputError("looks like a mistyped URL; write it as rtsp://user:password@host:554/path")
    return path


def _with_password(table: str, login: AnyLogin, folder: Path, errors: ConfigErrors) -> AnyLogin:
    key = f"{table}.password_file"
    if login.password_file is not None:
        with errors.catching(key):
            if login.password is not None:
                raise InputError("give password or password_file, not both")
            text = read_text(_secret_path(login.password_file, folder), limits.SECRET_BYTES)
            if not (password := text.strip("\r\n")):
                raise InputError(f"{login.password_file} is empty")
            return replace(login, password=Secret(password))
    if errors.concern(key, f"{table}.password"):
        errors.drop(key)  # so that the password isn't also said to be missing
    return login


def _secret_path(name: str, folder: Path) -> Path:
    """The unit's credential, else the file. Outside the unit, root can still read the credential's origin."""
    credentials = Path(os.environ.get("CREDENTIALS_DIRECTORY") or folder)
    paths = (resolve_path(name, place) for place in (credentials, folder, CREDENTIAL_STORE))
    path = next(filter(os.path.exists, paths), resolve_path(name, folder))
    try:
        path.stat()
    except OSError as error:  # the name is not quoted, as it may be the password itself
        raise InputError(
            f"can't open the file that it names: {error.strerror}; a password itself goes in `password`"
        ) from None
    return path


def choose_model(model: str | None, config: Config, keys: Mapping[str, Any]) -> tuple[str, ModelConfig]:
    """The name and settings of a path, a catalogue name or a model of `config`. None leaves a key unset.

    With no `model`, it is the default detector.
    """
    table = {key: _as_toml(value) for key, value in keys.items() if value not in (None, ())}
    if isinstance(backends := table.get("backends"), str):
        table["backends"] = backends.split(",")
    errors = ConfigErrors()
    given = _with_decoder_in(Path(), "", structure(table, Path(), ModelConfig, errors), errors)
    errors.raise_first()
    if model is None:
        model = default_detector(config, _normalise_names(given, config)).name
    settings = config.models.get(model) or model_settings(model)
    name = model if model in config.models else settings.name or Path(model).stem
    if is_promptable(settings):
        raise InputError(f"{name} outlines what is pointed at; use it with `edgesight segment`")
    settings = replace(settings, **{key.lower(): getattr(given, key.lower()) for key in table})
    settings = _normalise_names(settings, config)
    for fault in (*check_model("", settings, config), *check_has_words("", settings)):
        raise fault
    return name, settings


def _as_toml(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _as_toml(each) for key, each in value.items()}
    return [_as_toml(each) for each in value] if isinstance(value, tuple | list | set) else value
