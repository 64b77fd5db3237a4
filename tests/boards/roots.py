"""Debian systems in folders, built once from this machine's own mirror and kept."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from installer.packages import ALWAYS, OPENBLAS

from edgesight.boards.builds import LIBRARY_PACKAGES, ONNX_PACKAGES, XNNPACK_PACKAGE
from edgesight.plumbing.files import cache_folder
from tests.support.system import debian_mirror, tool

# Read on import: while tests run, the cache folder is a temporary one.
KEPT = Path(os.environ.get("EDGESIGHT_ROOTS") or cache_folder() / "roots")
NO_MANUALS = ["--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*"]


def foreign_root(architecture, suite="bookworm"):
    """Python and Debian's numpy, OpenCV and PyAV, unpacked for another CPU. No package script runs."""
    packages = ["python3-venv", "python3-systemd", "dash", "coreutils", "libc-bin", *LIBRARY_PACKAGES]
    if architecture == "armhf":  # the others show that the reference BLAS will do
        packages.insert(0, OPENBLAS)
    if suite == "trixie":
        packages.append(XNNPACK_PACKAGE)
        packages += ONNX_PACKAGES if architecture != "arm64" else ()
    options = ["--variant=extract", f"--architectures={architecture}", f"--include={','.join(packages)}"]
    return _root(f"{suite}-{architecture}", suite, options)


def bootable_root(suite):
    """A small system with systemd, a broker and a kernel, and what the installer adds in a local archive."""
    packages = "systemd-sysv,dbus,udev,procps,python3,mosquitto,mosquitto-clients,linux-image-amd64"
    offered = [*ALWAYS, *([XNNPACK_PACKAGE] if suite == "trixie" else [])]
    initramfs = '"$1/etc/initramfs-tools"'
    options = [
        "--variant=apt",
        f"--include={packages}",
        f"--setup-hook=mkdir -p {initramfs}/conf.d",
        f"--setup-hook=echo MODULES=list > {initramfs}/conf.d/small",
        '--setup-hook=mkdir -p "$1/usr/share/initramfs-tools/modules.d"; printf "%s\\n" '
        'virtio_pci virtio_blk crc32c ext4 > "$1/usr/share/initramfs-tools/modules.d/disk"',
        '--customize-hook=mkdir "$1/srv/debs" && chroot "$1" apt-get install --yes --download-only '
        f"-o Dir::Cache::archives=/srv/debs {' '.join(offered)}",
        '--customize-hook=cd "$1/srv/debs" && dpkg-scanpackages . > Packages',
        '--customize-hook=echo "deb [trusted=yes] file:/srv/debs ./" > "$1/etc/apt/sources.list"',
    ]
    return _root(f"{suite}-amd64", suite, options)


def _root(name, suite, options):
    root = KEPT / f"{name}-{hashlib.sha256(repr(options).encode()).hexdigest()[:8]}"
    if not root.exists():
        partial = root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        KEPT.mkdir(parents=True, exist_ok=True)
        # Its mounts stay in a namespace, so that an interrupted build leaves none behind.
        build = ["unshare", "--mount", tool("mmdebstrap"), "--skip=check/qemu", *NO_MANUALS, *options]
        subprocess.run([*build, suite, partial, f"deb {debian_mirror()} {suite} main"], check=True)
        partial.rename(root)
    return root
