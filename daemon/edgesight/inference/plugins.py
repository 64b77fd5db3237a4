"""Delegate plugins: those in the config, and the well-known ones that are installed."""

import os
import sysconfig
from pathlib import Path

from edgesight.config.schema import Config, Options, PluginConfig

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


def find_library(name: str) -> Path | None:
    named = (Path(folder).absolute() for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder)
    return next(filter(os.path.isfile, (folder / name for folder in (*named, *LIBRARY_FOLDERS))), None)


def find_plugins(config: Config) -> dict[str, PluginConfig]:
    """A configured plugin takes the place of a known one with the same name or library."""
    found = dict(config.plugins)
    configured = {plugin.library for plugin in config.plugins.values()}
    for name, (file, options) in KNOWN_PLUGINS.items():
        library = find_library(file)
        if library and library not in configured:
            found.setdefault(name, PluginConfig(library=library, options=options))
    return found


def options_as_text(plugin: PluginConfig) -> dict[str, str]:
    """Options cross the plugin interface as strings, with booleans spelt as in TOML."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in plugin.options.items()
    }
