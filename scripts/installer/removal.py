"""Undoing an install. System packages and groups stay, since other programs may use them."""

import pwd
from pathlib import Path

from installer import places
from installer.service import NAME, reload_udev, systemd_is_running, udev_rules
from installer.steps import Step, run


def steps(*, purge: bool) -> list[Step]:
    rules = [places.UDEV_RULES / file.name for file in udev_rules()]
    program = [places.UNIT, places.COMMAND, places.SYSUSERS, *rules, places.HOME, places.CACHE]
    users_own = [places.CONFIG.parent, places.STATE, places.UNIT_OVERRIDES]
    plan = [Step("Stop and disable the service", _stop), _removing(program)]
    if purge:
        plan += [_removing(users_own), Step(f"Remove the user {NAME}", _remove_user)]
    return [*plan, Step("Tell systemd and udev", _reload)]


def _removing(paths: list[Path]) -> Step:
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
