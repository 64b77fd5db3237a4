"""Undoing an install. System packages and groups stay, since other programs may use them."""

import pwd
from collections.abc import Sequence
from pathlib import Path

from installer import places
from installer.service import NAME, reload_udev, systemd_is_running, udev_rules
from installer.steps import Step, run

REMADE = (places.HOME, places.CACHE)
USERS_OWN = (places.CONFIG.parent, places.STATE, places.UNIT_OVERRIDES)


def steps(*, purge: bool) -> list[Step]:
    program = [places.UNIT, places.COMMAND, places.SYSUSERS, *installed_rules(), *REMADE]
    plan = [Step("Stop and disable the service", _stop), removing(program)]
    if purge:
        plan += [removing(USERS_OWN), Step(f"Remove the user {NAME}", _remove_user)]
    return [*plan, Step("Tell systemd and udev", _reload)]


def installed_rules() -> list[Path]:
    return [places.UDEV_RULES / file.name for file in udev_rules()]


def removing(paths: Sequence[Path]) -> Step:
    return Step("\n".join(["Remove", *map(str, paths)]), lambda: run("rm", "-rf", "--", *paths))


def _stop() -> None:
    if not places.UNIT.exists():
        return
    run("systemctl", "--quiet", "disable", NAME)
    if systemd_is_running():
        run("systemctl", "stop", NAME)


def _remove_user() -> None:
    if any(user.pw_name == NAME for user in pwd.getpwall()):
        run("userdel", NAME)


def _reload() -> None:
    if systemd_is_running():
        run("systemctl", "daemon-reload")
    reload_udev()
