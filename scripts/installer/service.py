"""Installing and upgrading the service. Whatever can fail comes before the running one is touched."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from edgesight.errors import EdgesightError
from edgesight.plumbing.files import write_atomically
from installer import environment, places
from installer.environment import Recipe
from installer.steps import Step, run

NAME = "edgesight"  # of the unit, the user and the group
UNIT_SOURCE = places.CLONE / "systemd" / places.UNIT.name
SYSUSERS_SOURCE = places.CLONE / "systemd/sysusers.conf"
LAUNCHER = Path(__file__).with_name("launcher.sh")


def preparing_steps(recipe: Recipe) -> list[Step]:
    release = places.RELEASES / recipe.release_name
    if places.CURRENT.resolve() == release:
        program = Step(f"Keep {release}, which is up to date", lambda: _repair(release, recipe))
    else:
        program = Step(recipe.describe(release), lambda: _build(release, recipe))
    return [
        program,
        *environment.optional_steps(release, recipe),
        user_step(_make_user),
        config_step(release),
        Step(
            f"Fetch the config's catalogue models into {places.MODELS}",
            lambda: _fetch_models(release),
            "The service will keep trying.",
        ),
        Step(f"Install the udev rules in {places.UDEV_RULES}", _install_udev_rules),
    ]


def user_step(make_user: Callable[[], None]) -> Step:
    return Step(f"Make the user {NAME}, with access to cameras, GPUs and Corals", make_user)


def config_step(release: Path) -> Step:
    if has_config():
        return Step(f"Keep {places.CONFIG}, and check it", lambda: _check_config(release))
    return Step(f"Write {places.CONFIG} with the page on, and a new password", lambda: _write_config(release))


def switching_steps(recipe: Recipe) -> list[Step]:
    release = places.RELEASES / recipe.release_name
    when = "now and at every boot" if systemd_is_running() else "at the next boot, as systemd isn't running"
    return [
        Step(
            f"Install {places.UNIT} and {places.COMMAND}, and start {when}",
            lambda: switch(release, lambda: _activate(release, UNIT_SOURCE.read_bytes())),
        ),
        Step(f"Remove older versions from {places.RELEASES}", lambda: _prune(keep=release)),
    ]


def systemd_is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def udev_rules() -> list[Path]:
    return sorted((places.CLONE / "udev").glob("*.rules"))


def reload_udev() -> None:
    if Path("/run/udev/control").exists():
        run("udevadm", "control", "--reload")
        run("udevadm", "trigger", "--subsystem-match=usb", "--subsystem-match=apex")


def _build(release: Path, recipe: Recipe) -> None:
    shutil.rmtree(release, ignore_errors=True)  # what a power cut left
    try:
        environment.create(release, recipe)
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise


def _repair(release: Path, recipe: Recipe) -> None:
    try:
        environment.verify(release)
    except (EdgesightError, OSError):
        print("    It is damaged, so it is built again.", flush=True)
        _build(release, recipe)


def _make_user() -> None:
    _write(places.SYSUSERS, SYSUSERS_SOURCE.read_bytes())
    run("systemd-sysusers", places.SYSUSERS)


def has_config() -> bool:
    try:
        return places.CONFIG.exists()
    except PermissionError:  # a dry run without sudo, kept out of the folder that we made
        return True


def _write_config(release: Path) -> None:
    # Closed to other users, since passwords end up in this folder.
    run("install", "--directory", "--mode=0750", "--owner=root", f"--group={NAME}", places.CONFIG.parent)
    run(release / "bin/edgesight", "init", "--page", "-o", places.CONFIG)
    shutil.chown(places.CONFIG, group=NAME)
    places.CONFIG.chmod(0o640)


def _hand_over_config() -> None:
    """A link is left as it is: the service can make one, and must not gain what it leads to."""
    run("chown", "--no-dereference", f"{NAME}:{NAME}", places.CONFIG.parent, places.CONFIG)


def _check_config(release: Path) -> None:
    try:
        run(
            release / "bin/edgesight",
            "check",
            "-c",
            places.CONFIG,
            env={"EDGESIGHT_MIRROR": str(places.MODELS)},
        )
    except EdgesightError:
        _prune(keep=places.CURRENT.resolve())
        raise EdgesightError(f"correct {places.CONFIG} and try again. The service is untouched") from None


def _fetch_models(release: Path) -> None:
    script = Path(__file__).with_name("fetch_models.py")
    with tempfile.TemporaryDirectory() as cache:
        folders = {"CACHE_DIRECTORY": cache}
        try:
            run(release / "bin/python", "-I", script, places.CONFIG, places.MODELS, env=folders)
        except EdgesightError:
            raise EdgesightError("a model is missing") from None


def _install_udev_rules() -> None:
    for rules in udev_rules():
        _write(places.UDEV_RULES / rules.name, rules.read_bytes())
    reload_udev()


def switch(release: Path, activate: Callable[[], None]) -> None:
    """If `activate` fails, the script install that ran before is put back."""
    is_upgrade = places.CURRENT.exists() and places.UNIT.exists() and places.CURRENT.resolve() != release
    previous = (places.CURRENT.resolve(), places.UNIT.read_bytes()) if is_upgrade else None
    os.sync()  # so that a power cut can't leave the link pointing at files that were never written
    try:
        _hand_over_config()
        activate()
    except (EdgesightError, KeyboardInterrupt):
        run("journalctl", f"--unit={NAME}", "--lines=15", "--no-pager", "--output=cat")
        if previous is None:
            raise EdgesightError("the service is installed, but didn't start; its log is above") from None
        _activate(*previous)
        _prune(keep=previous[0])
        raise EdgesightError("the new version didn't start, so the previous one is back") from None


def _activate(release: Path, unit: bytes) -> None:
    _write(places.UNIT, unit)
    link(places.CURRENT, release)
    _write(places.COMMAND, LAUNCHER.read_bytes(), mode=0o755)
    run("systemctl", "--quiet", "reenable", NAME)
    if systemd_is_running():
        run("systemctl", "daemon-reload")
        run("systemctl", "restart", NAME)


def _prune(keep: Path) -> None:
    for release in places.RELEASES.glob("*"):
        if release.resolve() != keep.resolve():
            shutil.rmtree(release)


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    with write_atomically(path) as file:
        file.write(content)
    path.chmod(mode)


def link(path: Path, target: Path) -> None:
    fresh = path.with_name(f".{path.name}.new")
    fresh.unlink(missing_ok=True)
    fresh.symlink_to(target)
    fresh.replace(path)
