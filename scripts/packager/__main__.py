"""Build a .deb for Debian 13 and Raspberry Pi OS 13, with its Python libraries and default detectors."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from installer import environment, offline, packages, places, removal, service
from installer.environment import PYPROJECT, Recipe
from installer.steps import Step, carry_out, run

from edgesight import __version__
from edgesight.boards.builds import Board, build_for, dotted
from edgesight.errors import EdgesightError, InputError
from edgesight.models.catalogue import BETTER_DETECTOR, CATALOGUE, SMALL_DETECTOR
from edgesight.plumbing import downloads

PYTHON, GLIBC = (3, 13), (2, 41)  # Debian 13's
CPUS = {"arm64": "aarch64", "amd64": "x86_64"}
MODELS = [CATALOGUE[name].cpu for name in (BETTER_DETECTOR, SMALL_DETECTOR)]
DEPENDS = [
    f"python3 (>= {dotted(PYTHON)})",
    f"python3 (<< {PYTHON[0]}.{PYTHON[1] + 1})",
    f"libc6 (>= {dotted(GLIBC)})",
    *("libstdc++6", "zlib1g", "ca-certificates", "passwd", "systemd"),
    *packages.AT_RUN_TIME,
]
TEMPLATES = Path(__file__).with_name("debian")
SITE = places.PACKAGED / f"lib/python{dotted(PYTHON)}/site-packages"
# What postinst needs of a clone, and the manual that the unit names.
CLONED = ("scripts/installer", "pyproject.toml", "constraints.txt", "udev", "docs")
ENTRY_POINT = f"#!{places.PACKAGED}/bin/python\nfrom edgesight.cli import main\n\nraise SystemExit(main())\n"


class Package:
    """One architecture's, put together in a scratch folder."""

    def __init__(self, architecture: str, extras: list[str], scratch: Path) -> None:
        self.architecture, self.scratch = architecture, scratch
        self.board = Board(CPUS[architecture], CPUS[architecture], PYTHON, GLIBC)
        self.recipe = Recipe(build_for(self.board), tuple(sorted(set(extras))))
        self.root = scratch / "root"

    def steps(self, folder: Path) -> list[Step]:
        target = folder / f"edgesight_{__version__}_{self.architecture}.deb"
        return [
            Step(f"Fetch {' and '.join(model.name for model in MODELS)}", self._add_models),
            Step(f"Gather the libraries for {self.board}", self._add_libraries),
            Step("Add the command, the unit, the rules and the installer's steps", self._add_files),
            Step(f"Write {target}", lambda: self._pack(target)),
        ]

    def _add_models(self) -> None:
        for model in MODELS:
            shutil.copyfile(downloads.fetch(model), self._place(places.MODELS / model.name))

    def _add_libraries(self) -> None:
        wheels, site, pip = self.scratch / "wheels", self._place(SITE), offline.pip(self.scratch)
        offline.download_wheels(wheels, self.recipe, self.board)
        offline.download_onvif(wheels, self.recipe, self.board)
        offline.download_onnx(wheels, self.recipe, self.board)
        run(*pip, "wheel", "--no-deps", f"--wheel-dir={wheels}", places.CLONE)
        options = ["--no-index", f"--find-links={wheels}", "--no-compile", "--root-user-action=ignore"]
        options += [f"--target={site}", "--no-warn-conflicts", *offline.options_for(self.board)]
        optional = [*environment.ONVIF, *self.recipe.build.onnx_wheels]
        run(*pip, "install", *options, *self.recipe.requirements, *optional)
        run(*pip, "install", *options, "--upgrade", "--no-deps", "edgesight")
        shutil.rmtree(site / "bin")  # they name this machine's Python
        # Last on the path, so that it adds only what has no wheel: systemd's module, and Picamera2.
        (site / "debian.pth").write_text(f"{environment.DEBIAN_SYSTEMD_PYTHON.parent}\n")

    def _add_files(self) -> None:
        release = places.PACKAGED
        self._place(release / "pyvenv.cfg").write_text("home = /usr/bin\n")
        self._place(release / "bin/python").symlink_to(f"/usr/bin/python{dotted(PYTHON)}")
        self._write(release / "bin/edgesight", ENTRY_POINT)
        self._write(release / environment.EXTRAS_RECORD, " ".join(self.recipe.extras))
        for name in CLONED:
            if (source := places.CLONE / name).is_dir():
                shutil.copytree(source, self._place(release / name), ignore=lambda *_: ["__pycache__"])
            else:
                shutil.copyfile(source, self._place(release / name))
        for target, source in {
            places.PACKAGED_COMMAND: service.LAUNCHER,
            places.PACKAGED_UNIT: service.UNIT_SOURCE,
            places.PACKAGED_SYSUSERS: service.SYSUSERS_SOURCE,
            **{places.PACKAGED_UDEV_RULES / rules.name: rules for rules in service.udev_rules()},
        }.items():
            self._write(target, source.read_text())

    def _pack(self, target: Path) -> None:
        facts = {
            "VERSION": __version__,
            "ARCHITECTURE": self.architecture,
            "KIB": sum(path.lstat().st_size // 1024 + 1 for path in self.root.rglob("*")),
            "DEPENDS": ", ".join(DEPENDS),
            "SUMMARY": PYPROJECT["project"]["description"],
            "MODELS": "\n".join(f"  {model.name}, from {model.url}" for model in MODELS),
            "SITE": SITE,
            "PACKAGED": places.PACKAGED,
            "CURRENT": places.CURRENT,
            "REMADE": " ".join(map(str, removal.REMADE)),
            "USERS_OWN": " ".join(map(str, removal.USERS_OWN)),
        }
        for template in TEMPLATES.iterdir():
            folder = Path("/usr/share/doc/edgesight" if template.name == "copyright" else "/DEBIAN")
            text = re.sub(r"@([A-Z_]+)@", lambda name: str(facts[name[1]]), template.read_text())
            self._write(folder / template.name, text)
        run("chmod", "-R", "u=rwX,go=rX,a-s", self.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", self.root, self.scratch / "new.deb")
        shutil.move(self.scratch / "new.deb", target)

    def _place(self, installed: Path) -> Path:
        path = self.root / installed.relative_to("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write(self, installed: Path, text: str) -> None:
        (path := self._place(installed)).write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/package", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("--architecture", action="append", choices=CPUS, help="build only this one")
    option("--extra", action="append", default=[], choices=environment.EXTRAS, help="add an optional part")
    option("--output", metavar="DIR", type=Path, default=places.CLONE / "dist", help="default: dist")
    arguments = parser.parse_args()
    if not shutil.which("dpkg-deb"):
        raise InputError("this needs dpkg-deb, as on Debian 12 or Ubuntu 24.04")
    os.umask(0o022)
    for architecture in dict.fromkeys(arguments.architecture or CPUS):
        with tempfile.TemporaryDirectory() as scratch:
            package = Package(architecture, arguments.extra, Path(scratch))
            carry_out(package.steps(arguments.output), dry_run=False)


if __name__ == "__main__":
    try:
        main()
    except (EdgesightError, OSError) as error:
        print(f"package: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
