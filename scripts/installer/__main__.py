"""Install edgesight as a systemd service, or upgrade it. Config and state are left as they are."""

import argparse
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from edgesight.boards.builds import Board, build_for, this_board
from edgesight.errors import EdgesightError, InputError
from installer import environment, farewell, libedgetpu, offline, packages, places, removal, service
from installer.environment import Recipe
from installer.steps import Step, carry_out

LOCK = Path("/run/edgesight-install.lock")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/install", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("--dry-run", action="store_true", help="show the plan and change nothing")
    option("--extra", action="append", default=[], choices=environment.EXTRAS, help="add an optional part")
    option("--libedgetpu", action="store_true", help="install the matching libedgetpu without asking")
    option("--picamera2", action="store_true", help="add Picamera2 though no Pi camera is connected yet")
    option("--wheels", metavar="DIR", type=_absolute, help="take Python packages from DIR, not the internet")
    option("--board", metavar="FILE", type=Path, help="with --download: what --describe printed there")
    instead = parser.add_argument_group("instead of installing").add_mutually_exclusive_group().add_argument
    instead("--uninstall", action="store_true", help="remove edgesight, keeping its config and state")
    instead("--purge", action="store_true", help="remove edgesight with its config, state and user")
    instead("--venv", metavar="DIR", type=_absolute, help="build only the Python environment; needs no root")
    instead("--describe", action="store_true", help="print this board's facts, for --board")
    instead("--download", metavar="DIR", type=_absolute, help="gather the wheels for --wheels")
    arguments = parser.parse_args()
    if arguments.board and not arguments.download:
        parser.error("--board goes with --download")
    if arguments.picamera2 and arguments.venv:
        parser.error(f"--venv changes no system package: install {packages.PICAMERA2} first")
    if arguments.wheels and not arguments.wheels.is_dir():
        parser.error(f"--wheels: {arguments.wheels} is not a folder")
    return arguments


def install(arguments: argparse.Namespace) -> None:
    if not (arguments.dry_run or shutil.which("systemctl")):
        raise InputError("this system has no systemd. `--venv DIR` installs the program alone")
    arguments.extra += environment.installed_extras()
    board = _planned_board(arguments)
    recipe = _recipe_for(board, arguments)
    plan = [
        *packages.steps(recipe.build, offline=bool(arguments.wheels), picamera2=board != this_board()),
        *service.preparing_steps(recipe),
        *libedgetpu.steps(recipe.build, agreed=arguments.libedgetpu),
        *service.switching_steps(recipe),
    ]
    is_fresh = not service.has_config()
    _change_system(plan, lambda: farewell.after_install(wrote_config=is_fresh), dry_run=arguments.dry_run)


def uninstall(arguments: argparse.Namespace) -> None:
    kept = "" if arguments.purge else f" {places.CONFIG.parent} and {places.STATE} stay; --purge takes them."
    plan = removal.steps(purge=arguments.purge)
    _change_system(plan, lambda: f"\nedgesight is removed.{kept}", dry_run=arguments.dry_run)


def build_venv(arguments: argparse.Namespace) -> None:
    recipe = _recipe_for(this_board(), arguments)
    step = Step(recipe.describe(arguments.venv), lambda: environment.create(arguments.venv, recipe))
    carry_out([step, *environment.optional_steps(arguments.venv, recipe)], dry_run=arguments.dry_run)


def download(arguments: argparse.Namespace) -> None:
    if arguments.board:
        text = arguments.board.read_text(errors="replace")
    else:
        text = offline.describe(_planned_board(arguments))
    board, system_numpy = offline.read_description(text)
    recipe = _recipe_for(board, arguments)
    step = Step(
        f"Download wheels into {arguments.download}\n{' '.join(recipe.requirements)}",
        lambda: offline.download_wheels(arguments.download, recipe, board, system_numpy),
    )
    onvif = Step(
        f"Add those for ONVIF cameras\n{' '.join(environment.ONVIF)}",
        lambda: offline.download_onvif(arguments.download, recipe, board),
        environment.WITHOUT_ONVIF,
    )
    onnx = Step(
        f"Add those for ONNX models\n{' '.join(recipe.build.onnx_wheels)}",
        lambda: offline.download_onnx(arguments.download, recipe, board, system_numpy),
        environment.WITHOUT_ONNX,
    )
    carry_out([step, onvif, *([onnx] if recipe.build.onnx_wheels else [])], dry_run=arguments.dry_run)


def main() -> None:
    arguments = parse_arguments()
    if arguments.describe:
        print(offline.describe(_planned_board(arguments)))
    elif arguments.download:
        download(arguments)
    elif arguments.venv:
        build_venv(arguments)
    elif arguments.uninstall or arguments.purge:
        uninstall(arguments)
    else:
        install(arguments)


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def _planned_board(arguments: argparse.Namespace) -> Board:
    return packages.with_picamera2(this_board(), asked=arguments.picamera2)


def _recipe_for(board: Board, arguments: argparse.Namespace) -> Recipe:
    build = build_for(board)
    print(f"Board: {board}\nBuild: {build}\n", flush=True)
    return Recipe(build, tuple(sorted(set(arguments.extra))), arguments.wheels)


def _change_system(plan: list[Step], last_words: Callable[[], str], *, dry_run: bool) -> None:
    if dry_run:
        carry_out(plan, dry_run=True)
        print("\nThis was a dry run: nothing was changed.")
        return
    if os.geteuid() != 0:
        raise InputError("run this with sudo, or see the plan with --dry-run")
    if places.PACKAGED.exists():
        raise InputError("edgesight is installed as a package: use apt, or `sudo apt remove edgesight` first")
    os.umask(0o022)  # the service's user must be able to read what root installs
    with LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EdgesightError("another install is running") from None
        carry_out(plan, dry_run=False)
    print(last_words())


if __name__ == "__main__":
    try:
        main()
    except (EdgesightError, OSError) as error:
        print(f"install: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
    except KeyboardInterrupt:
        sys.exit("install: interrupted; it is safe to run again")
