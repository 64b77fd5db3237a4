"""Whether there may be a GPU, which spares boards without one the cost of trying it."""

import os
from pathlib import Path

# Mesa's drivers, NVIDIA's on a PC and on a Jetson, Arm's own for Mali, Qualcomm's, and WSL's.
_NODES = ("dri/renderD*", "nvidia[0-9]*", "nvhost-gpu", "mali[0-9]*", "kgsl-3d0", "dxg")
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
_DRIVER_FOLDERS = ("/etc/vulkan/icd.d", "/usr/local/share/vulkan/icd.d", "/usr/share/vulkan/icd.d")


def gpu_nodes() -> list[Path]:
    return sorted(node for pattern in _NODES for node in Path("/dev").glob(pattern))


def named_vulkan_drivers() -> list[Path]:
    """Those that the environment asks for. They may be software, and need no node."""
    return [Path(file) for name in _DRIVER_VARIABLES for file in os.environ.get(name, "").split(":") if file]


def installed_vulkan_drivers() -> list[Path]:
    return sorted(file for folder in _DRIVER_FOLDERS for file in Path(folder).glob("*.json"))
