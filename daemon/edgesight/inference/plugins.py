"""Delegate plugins: those in the config, and the well-known ones that are installed."""

import sysconfig
from pathlib import Path

from edgesight.config.schema import Config, Options, PluginConfig

LIBRARY_FOLDERS = (
    Path("/usr/lib"),
    Path("/usr/local/lib"),
    Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or ""),
)
KNOWN_PLUGINS: dict[str, tuple[str, Options]] = {
    "teflon": ("teflon/libteflon.so", {}),
    "vx": ("libvx_delegate.so", {}),
    "ethosu": ("libethosu_delegate.so", {}),
    "neutron": ("libneutron_delegate.so", {}),
    "armnn": ("libarmnnDelegate.so", {"backends": "GpuAcc,CpuAcc"}),
    "qnn": ("libQnnTFLiteDelegate.so", {"backend_type": "htp"}),
    "gpu_delegate": ("libtensorflowlite_gpu_delegate.so", {}),
}


def find_plugins(config: Config) -> dict[str, PluginConfig]:
    """A configured plugin takes the place of a known one with the same name or library."""
    found = dict(config.plugins)
    configured = {plugin.library for plugin in config.plugins.values()}
    for name, (file, options) in KNOWN_PLUGINS.items():
        library = next((folder / file for folder in LIBRARY_FOLDERS if (folder / file).is_file()), None)
        if library and library not in configured:
            found.setdefault(name, PluginConfig(library=library, options=options))
    return found


def options_as_text(plugin: PluginConfig) -> dict[str, str]:
    """Options cross the plugin interface as strings, with booleans spelt as in TOML."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in plugin.options.items()
    }
