"""A device as one zip file: its config, the files that this names beside it, its state and what was taught.

Format 1 holds MANIFEST and CONFIG, the two databases, and the rest under the three folders below.
"""

import dataclasses
import json
import os
import re
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from edgesight import __version__, limits
from edgesight.cameras.sources import kind_of
from edgesight.config.loading import read_outline
from edgesight.config.schema import CameraConfig, Config, Login, ModelConfig
from edgesight.config.versions import Versions
from edgesight.device.state import restored_path
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.history.file import connect, history_path
from edgesight.models.archive import ZIP_DAMAGE
from edgesight.pictures.folder import is_own_name
from edgesight.plumbing.files import decode_text, read_limited, read_text, write_atomically
from edgesight.store.database import DamagedFile, Database, ForeignFile
from edgesight.store.outbox import Outbox, state_path
from edgesight.store.recovery import copy_database

FORMAT = 1
MANIFEST, CONFIG, STATE_FILE, HISTORY = "backup.json", "config.toml", "state.sqlite3", "history.sqlite3"
BESIDE, STATE, PICTURES = "beside/", "state/", "pictures/"
STATE_NAMES = re.compile(
    r"edits\.toml|recent-events\.jsonl|certificates/[\w%.~-]+\.pem"
    r"|taught/[0-9a-f]{8}/(examples\.json|[0-9a-f]{12}\.jpg|model-\w+\.tflite(\.sha256)?)"
)
SPARE_BYTES = 16 * limits.MIB  # that a restore leaves free on each disk


class Summary(NamedTuple):
    """What went into a backup."""

    files: int
    left_out: list[str]  # too large or not beside the config, so the user must copy them


def back_up(
    config_path: Path, output: IO[bytes], *, with_pictures: bool = False, public_text: str | None = None
) -> Summary:
    """Write a backup, even while the daemon runs. Raises EdgesightError or OSError.

    A `public_text` takes the place of the config, and of the files beside it.
    """
    has_secrets = public_text is None
    content = read_limited(config_path, limits.CONFIG_BYTES) if public_text is None else public_text.encode()
    config = read_outline(config_path, decode_text(content, str(config_path)))
    state_dir, state_file = config.device.state_dir, state_path(config.device)
    named = {p: name for p, name in _named_files(config).items() if has_secrets and p.is_file()}
    files = {BESIDE + name: p for p, name in named.items() if name and p.stat().st_size <= _limit_of(BESIDE)}
    files |= {
        STATE + name: path
        for name, path in _files_in(state_dir, "*", "certificates/*", "taught/*/*")
        if STATE_NAMES.fullmatch(name)
    }
    if with_pictures and config.pictures and config.pictures.folder:
        pictures = _files_in(config.pictures.folder, "*/*")
        files |= {PICTURES + name: path for name, path in pictures if is_own_name(name)}
    manifest = {"format": FORMAT, "version": __version__, "time": time.time(), "has_secrets": has_secrets}
    with zipfile.ZipFile(output, "w", strict_timestamps=False) as archive:
        archive.writestr(MANIFEST, json.dumps(manifest))
        archive.writestr(CONFIG, content)
        if state_file.exists():
            with tempfile.TemporaryDirectory() as folder:
                copy_database(state_file, copy := Path(folder, STATE_FILE))
                _require_sound(copy, str(state_file))
                archive.write(copy, STATE_FILE, zipfile.ZIP_DEFLATED)
        if (history := history_path(state_file)).exists():
            with tempfile.TemporaryDirectory(dir=state_dir) as folder:  # it can be too large for /tmp
                _copy_history(history, copy := Path(folder, HISTORY))
                archive.write(copy, HISTORY, zipfile.ZIP_DEFLATED)
        for name, path in files.items():
            with suppress(FileNotFoundError):  # the daemon has replaced it
                archive.write(path, name)
        count = len(archive.namelist()) - 1
    return Summary(count, [str(path) for path in named if path not in files.values()])


class Archive:
    """A backup that has been checked whole. Raises InputError, and changes nothing until `unpack`.

    Its files go where its own config says, or with a `running` config, where that does.
    """

    def __init__(
        self, backup: IO[bytes], origin: str, config_path: Path, running: Config | None = None
    ) -> None:
        try:
            self._zip = archive = zipfile.ZipFile(backup)
            _refuse_oversized(archive, origin)
            manifest = json.loads(archive.read(MANIFEST))
            if (found := manifest["format"]) != FORMAT:
                raise InputError(f"{origin}: its format is {found}, and this release reads {FORMAT}")
            self._made, self.has_secrets = float(manifest["time"]), manifest.get("has_secrets", True)
            self.config = read_outline(config_path, decode_text(archive.read(CONFIG), CONFIG))
            if running:
                pictures = self.config.pictures and running.pictures
                self.config = dataclasses.replace(self.config, device=running.device, pictures=pictures)
            self.targets, self.left_out = _targets(archive, self.config, origin)
            _require_room(archive, self.targets)
            if damaged := archive.testzip():
                raise InputError(f"{origin}: {damaged} in it is damaged")
            if STATE_FILE in self.targets:
                with tempfile.TemporaryDirectory() as folder:
                    _require_sound(Path(archive.extract(STATE_FILE, folder)), f"the state in {origin}")
        except (*ZIP_DAMAGE, KeyError, TypeError, RecursionError):
            raise InputError(f"{origin}: it is damaged, or is no backup of edgesight's") from None

    def unpack(self, is_wanted: Callable[[str], bool] = bool) -> None:
        """Write the wanted members to their places. Raises OSError."""
        for name in filter(is_wanted, self.targets):
            with self._zip.open(name) as content, write_atomically(self.targets[name]) as file:
                shutil.copyfileobj(content, file)
                file.flush()
                if name == STATE_FILE:  # the outbox goes by this age to skip every `seq` used since
                    os.utime(file.fileno(), (self._made, self._made))


def restore(archive: Archive, *, force: bool) -> None:
    """Write a whole backup to its places. A running daemon takes it on by itself."""
    config, targets = archive.config, archive.targets
    assert config.file
    beside = (path for name, path in targets.items() if name.startswith(BESIDE))
    for path in (config.file.path, state_path(config.device), *beside):
        if os.path.lexists(path) and not force:
            raise InputError(f"{path} exists already; --force replaces it")
    with suppress(EdgesightError):
        Versions(config).add(read_text(config.file.path, limits.CONFIG_BYTES), "file")
    archive.unpack()
    if STATE_FILE in targets and not _is_running(config):
        restored = targets[STATE_FILE]
        Outbox(config.device, config.mqtt.outbox_events, owner=config.file.key, restored=restored).close()


def _named_files(config: Config) -> dict[Path, str | None]:
    """The files that a config names, each with its path within the config's folder, if it lies there."""
    assert config.file
    folder = Path(os.path.normpath(config.file.path.parent))

    def paths_in(value: Any) -> Iterator[Path]:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, dict) or dataclasses.is_dataclass(value):
            for each in (value if isinstance(value, dict) else vars(value)).values():
                yield from paths_in(each)
        if isinstance(value, Login) and value.password_file:
            yield folder / value.password_file
        if isinstance(value, CameraConfig) and not kind_of(value.source).is_live:
            yield folder / value.source
        if isinstance(value, ModelConfig) and value.decoder_file:
            yield value.decoder_file
        if isinstance(value, ModelConfig) and value.path:
            stem = value.path.stem.removesuffix("_edgetpu")
            yield from (value.path.parent / f"{stem}{suffix}.tflite" for suffix in ("", "_edgetpu"))
            # The names that exporters give to an ONNX model's separate weights
            yield from map(value.path.with_name, (f"{stem}.onnx.data", f"{stem}.onnx_data", f"{stem}.data"))

    paths = [Path(os.path.normpath(path)) for path in paths_in(dataclasses.replace(config, file=None))]
    return {path: str(path.relative_to(folder)) if folder in path.parents else None for path in paths}


def _files_in(folder: Path, *patterns: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        yield str(path.relative_to(folder)), path


def _require_sound(path: Path, subject: str) -> None:
    """Raise InputError if a state file is damaged. Opening it also merges its write-ahead log."""
    try:
        with closing(Database(path)) as database:
            database.load()
    except (DamagedFile, Unavailable) as error:
        raise InputError(f"{subject} can't be read: {str(error).removeprefix(f'{path} ')}") from None


def _copy_history(path: Path, copy: Path) -> None:
    try:
        with closing(connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise Unavailable(f"{path} can't be copied: {error}") from None


def _limit_of(name: str) -> int:
    if name == HISTORY:
        return limits.HISTORY_BYTES
    if name in (MANIFEST, CONFIG):
        return limits.CONFIG_BYTES
    return limits.MODEL_BYTES if name.startswith((BESIDE, STATE, PICTURES)) else limits.STATE_BYTES


def _refuse_oversized(archive: zipfile.ZipFile, origin: str) -> None:
    """Check each member's stated size, which is as much as zipfile will read of it."""
    if len(members := archive.infolist()) > limits.BACKUP_FILES:
        raise InputError(f"{origin}: it holds more files than the limit of {limits.BACKUP_FILES:,}")
    for member in members:
        if member.file_size > (limit := _limit_of(member.filename)):
            raise InputError(
                f"{origin}: {member.filename:.200} passes the limit of {limits.describe_size(limit)}"
            )


def _targets(archive: zipfile.ZipFile, config: Config, origin: str) -> tuple[dict[str, Path], list[str]]:
    """Where each member goes, in the order of writing, and those that the config has no place for.

    The state file comes last, since a running daemon reloads when it sees that.
    """
    assert config.file
    beside = {BESIDE + name: path for path, name in _named_files(config).items() if name}
    pictures = config.pictures and config.pictures.folder
    targets, left_out = {}, []
    for name in sorted(set(archive.namelist()) - {MANIFEST, CONFIG, STATE_FILE, HISTORY}):
        rest = name.partition("/")[2]
        if name in beside:
            targets[name] = beside[name]
        elif name.startswith(STATE) and STATE_NAMES.fullmatch(rest):
            targets[name] = config.device.state_dir / rest
        elif name.startswith(PICTURES) and pictures and is_own_name(rest):
            targets[name] = pictures / rest
        elif name.startswith(BESIDE) and ".." not in rest.split("/"):  # the config names it by a full path
            left_out.append(rest)
        else:
            raise InputError(f"{origin}: no backup holds {name!r:.200}")
    targets[CONFIG] = Path(os.path.realpath(config.file.path))
    if STATE_FILE in archive.namelist() and (restored := restored_path(config)):
        if HISTORY in archive.namelist():
            targets[HISTORY] = history_path(restored)
        targets[STATE_FILE] = restored
    return targets, left_out


def _require_room(archive: zipfile.ZipFile, targets: dict[str, Path]) -> None:
    needed: Counter[Path] = Counter()
    for name, path in targets.items():
        needed[path.parent] += archive.getinfo(name).file_size
    by_disk: Counter[int] = Counter()
    for folder, size in needed.items():
        present = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
        if not (present.is_dir() and os.access(present, os.W_OK, effective_ids=True)):
            raise InputError(f"{present}: it can't be written")
        by_disk[disk := present.stat().st_dev] += size
        if by_disk[disk] + SPARE_BYTES > shutil.disk_usage(present).free:
            raise InputError(f"{present}: its disk has no room for the backup")


def _is_running(config: Config) -> bool:
    """Whether any daemon has a state file in that folder open. It may still go by another device name."""
    try:
        for path in config.device.state_dir.glob("*.sqlite3"):
            Database(path).close()
    except ForeignFile:
        return True
    return False
