"""This machine's cores, memory and temperatures, and the GPUs and delegate libraries that it may have."""

import glob
import os
import platform
import re
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from edgesight.boards.builds import XNNPACK_SONAME
from edgesight.boards.coral import tpu_temperatures
from edgesight.config.schema import Config, Options, PluginConfig

SYSFS = Path("/sys")
MAX_THREADS = 4  # small models gain little from more
_CPU_SENSORS = ("cpu", "soc", "x86_pkg_temp", "coretemp", "k10temp")

# Mesa's drivers, NVIDIA's on a PC and on a Jetson, Arm's own for Mali, Qualcomm's, and WSL's.
_NODES = ("dri/renderD*", "nvidia[0-9]*", "nvhost-gpu", "mali[0-9]*", "kgsl-3d0", "dxg")
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
_DRIVER_FOLDERS = ("/etc/vulkan/icd.d", "/usr/local/share/vulkan/icd.d", "/usr/share/vulkan/icd.d")

LIBRARY_FOLDERS = (
    Path("/usr/lib"),
    Path("/usr/local/lib"),
    Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or ""),
    Path("/usr/lib64"),
    Path("/usr/lib/teflon"),
)
KNOWN_PLUGINS: dict[str, tuple[str, Options]] = {
    "teflon": ("libteflon.so", {}),
    "vx": ("libvx_delegate.so", {}),
    "ethosu": ("libethosu_delegate.so", {}),
    "neutron": ("libneutron_delegate.so", {}),
    "armnn": ("libarmnnDelegate.so", {"backends": "GpuAcc,CpuAcc"}),
    "qnn": ("libQnnTFLiteDelegate.so", {"backend_type": "htp"}),
    "gpu_delegate": ("libtensorflowlite_gpu_delegate.so", {}),
}

C_LIBRARY = "libtensorflowlite_c.so"


def default_threads() -> int:
    """The threads for a camera's model. More cost CPU time, and one x86 core keeps up on its own."""
    return 1 if platform.machine() == "x86_64" else spare_cores()


def spare_cores() -> int:
    """Half of the cores, so that the rest can decode video."""
    return max(1, min(len(os.sched_getaffinity(0)) // 2, MAX_THREADS))


def cpu_temperature(sysfs: Path = SYSFS) -> float | None:
    """In °C: the hottest sensor with a CPU's name, else the first thermal zone, as makers' names vary."""
    sensors = [(zone / "type", zone / "temp") for zone in sysfs.glob("class/thermal/thermal_zone*")]
    sensors += [(chip / "name", chip / "temp1_input") for chip in sysfs.glob("class/hwmon/hwmon*")]
    readings = [_celsius(file) for name, file in sensors if _is_cpu_sensor(name)]
    known = [degrees for degrees in readings if degrees is not None]
    return max(known) if known else _celsius(sysfs / "class/thermal/thermal_zone0/temp")


def _is_cpu_sensor(name: Path) -> bool:
    with suppress(OSError):
        return any(word in name.read_text().lower() for word in _CPU_SENSORS)
    return False


def _celsius(millidegrees: Path) -> float | None:
    with suppress(OSError, ValueError):  # a sensor that is powered down refuses to be read
        return round(int(millidegrees.read_text()) / 1000, 1)
    return None


def memory_limit_mb(sysfs: Path = SYSFS) -> float:
    """The board's memory, or less if a container or a systemd unit limits this process."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for name in re.findall(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text()):
            for group in (Path(name), *Path(name).parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    sizes.append(int((sysfs / "fs/cgroup" / group / "memory.max").read_text()))
    return min(sizes) / 2**20


def memory_mb(pids: Iterable[int]) -> float:
    """Anonymous plus shared memory: what the kernel can't drop and read again, as it can a library's code."""
    anonymous = 0
    shared: dict[int, int] = {}
    for pid in pids:
        with suppress(OSError):  # a worker can die at any moment
            if found := re.search(rb"(?m)^RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_bytes()):
                anonymous += int(found[1]) * 1024
            shared.update(_memory_files(pid))
    return round((anonymous + sum(shared.values())) / 2**20, 1)


def _memory_files(pid: int) -> Iterator[tuple[int, int]]:
    """The inode and the bytes in use of each, which count whether or not a process has them mapped."""
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):  # closed since it was listed
            if descriptor.readlink().name.startswith("memfd:"):
                status = descriptor.stat()
                yield status.st_ino, status.st_blocks * 512


def temperatures(sysfs: Path = SYSFS) -> dict[str, float]:
    """The temperatures in °C, by "cpu" or a TPU's name."""
    cpu = cpu_temperature(sysfs)
    return tpu_temperatures() | ({} if cpu is None else {"cpu": cpu})


def gpu_nodes() -> list[Path]:
    """The device nodes of any GPUs."""
    return sorted(node for pattern in _NODES for node in Path("/dev").glob(pattern))


def named_vulkan_drivers() -> list[Path]:
    """The Vulkan drivers that the environment names. They may be software, and need no node."""
    return [Path(file) for name in _DRIVER_VARIABLES for file in os.environ.get(name, "").split(":") if file]


def installed_vulkan_drivers() -> list[Path]:
    """The system's Vulkan driver manifests."""
    return sorted(file for folder in _DRIVER_FOLDERS for file in Path(folder).glob("*.json"))


def find_library(pattern: str) -> Path | None:
    """The first match in LD_LIBRARY_PATH, or else in the system's library folders."""
    named = (Path(folder).absolute() for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder)
    files = (
        folder / name
        for folder in (*named, *LIBRARY_FOLDERS)
        for name in sorted(glob.glob(pattern, root_dir=folder))  # noqa: PTH207 (Path's raises if it is closed)
    )
    return next(filter(os.path.isfile, files), None)


def find_plugins(config: Config) -> dict[str, PluginConfig]:
    """The configured plugins, and the known ones that are installed, unless a name or library is taken."""
    found = dict(config.plugins)
    configured = {plugin.library for plugin in config.plugins.values()}
    for name, (file, options) in KNOWN_PLUGINS.items():
        library = find_library(file)
        if library and library not in configured:
            found.setdefault(name, PluginConfig(library=library, options=options))
    return found


def options_as_text(plugin: PluginConfig) -> dict[str, str]:
    """A plugin's options as the strings that its interface takes, with booleans spelt as in TOML."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in plugin.options.items()
    }


def find_xnnpack() -> Path | None:
    """The system's XNNPACK: the version that edgesight knows, or else any other."""
    return find_library(XNNPACK_SONAME) or find_library("libXNNPACK.so*")


def find_c_library(config: Config) -> Path | None:
    """TFLite's C library: the configured one, or else an installed one."""
    if config.capi.library:
        return config.capi.library if config.capi.library.is_file() else None
    return find_library(f"{C_LIBRARY}*")
