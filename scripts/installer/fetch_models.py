"""`python fetch_models.py CONFIG FOLDER`, in the new environment: keeps its catalogue models in FOLDER.

They are copied even from EDGESIGHT_MIRROR, which may be a USB stick, or a home that the service can't enter.
So this runs as root. It only reads the config, and runs nothing that the config names.
"""

import os
import sys
from pathlib import Path

from edgesight.config.loading import load_config
from edgesight.errors import Unavailable
from edgesight.models.catalogue import CATALOGUE
from edgesight.plumbing import downloads


def keep(download: downloads.Download, folder: Path) -> None:
    target = folder / download.name
    try:
        if not (target.exists() and download.matches(target.read_bytes())):
            target.write_bytes(downloads.fetch(download).read_bytes())
    except Unavailable as error:
        print(f"    {error}", file=sys.stderr)


def files_of(config: Path) -> list[downloads.Download]:
    entries = [CATALOGUE[model.name] for model in load_config(config).models.values() if model.name]
    return [file for entry in entries for file in (entry.cpu, entry.edgetpu) if file]


def main(config: Path, folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files_of(config):
        keep(file, folder)
    # Now as the service sees it: if a better default detector couldn't be had, the one in FOLDER will do.
    os.environ["EDGESIGHT_MIRROR"] = str(folder)
    return 0 if all(map(downloads.find, files_of(config))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
