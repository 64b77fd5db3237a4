"""What the .deb does once dpkg has unpacked it: the installer's steps, less those that dpkg has done."""

import os
import sys

from edgesight.boards.builds import build_for, this_board
from edgesight.errors import EdgesightError
from installer import environment, farewell, libedgetpu, places, removal, service
from installer.places import PACKAGED
from installer.service import NAME
from installer.steps import Step, carry_out, output_of, run


def steps() -> list[Step]:
    plan = [
        Step("Compile the Python files", _compile, "The service will start more slowly."),
        Step("Try the program on a short clip", lambda: environment.verify(PACKAGED)),
        service.user_step(lambda: run("systemd-sysusers", places.PACKAGED_SYSUSERS)),
        service.config_step(PACKAGED),
        Step("Tell udev of the rules", service.reload_udev, "They apply from the next boot."),
        *libedgetpu.steps(build_for(this_board()), agreed=False, can_install=False),
        Step("Start the service", lambda: service.switch(PACKAGED, _activate)),
    ]
    if places.RELEASES.exists():
        plan.append(removal.removing([places.RELEASES, places.SYSUSERS, *removal.installed_rules()]))
    return plan


def _compile() -> None:
    """The service can't write here, and a package can't hold what only the target's Python can make."""
    run(sys.executable, "-m", "compileall", "-qq", "-j0", "-x/tests/", PACKAGED / "lib")


def _activate() -> None:
    """An upgrade of the package leaves a service off that was turned off."""
    if places.CURRENT.resolve() != PACKAGED:
        if places.RELEASES.exists():  # a script install's, which would hide the package's
            places.UNIT.unlink(missing_ok=True)
            places.COMMAND.unlink(missing_ok=True)
        run("systemctl", "--quiet", "reenable", NAME)
        service.link(places.CURRENT, PACKAGED)
    if service.systemd_is_running():
        run("systemctl", "daemon-reload")
        is_enabled = output_of("systemctl", "is-enabled", NAME) == "enabled"
        if is_enabled or output_of("systemctl", "is-active", NAME) == "active":
            run("systemctl", "restart", NAME)


def main() -> None:
    os.umask(0o022)
    os.environ["EDGESIGHT_MIRROR"] = str(places.MODELS)
    is_fresh, extras = not service.has_config(), set(environment.installed_extras())
    carry_out(steps(), dry_run=False)
    if lost := sorted(extras - set(environment.installed_extras())):
        print(f"Warning: this package was built without --extra {' and '.join(lost)}.", file=sys.stderr)
    print(farewell.after_install(wrote_config=is_fresh))


if __name__ == "__main__":
    try:
        main()
    except (EdgesightError, OSError) as error:
        sys.exit(f"edgesight: {error}\nTo try again: sudo dpkg --configure edgesight")
