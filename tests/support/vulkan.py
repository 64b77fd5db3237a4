"""A software GPU: the SwiftShader Vulkan driver that comes with Debian's Chromium."""

from pathlib import Path

import pytest

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")

# The environment of a process that is to find no GPU, whatever the machine has.
NO_VULKAN = {"VK_ICD_FILENAMES": "/nonexistent.json", "VK_DRIVER_FILES": "/nonexistent.json"}


def software_vulkan():
    """The environment of a process that is to find a software GPU and no other. Skips if there is none."""
    if not SWIFTSHADER.exists():
        pytest.skip(f"{SWIFTSHADER} is not installed (Debian's chromium-common)")
    return {"VK_ICD_FILENAMES": str(SWIFTSHADER), "VK_DRIVER_FILES": str(SWIFTSHADER)}
