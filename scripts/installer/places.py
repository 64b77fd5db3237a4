"""Where things come from and where they go. The unit and launcher.sh name the same paths."""

from pathlib import Path

CLONE = Path(__file__).parents[2]

HOME = Path("/opt/edgesight")
RELEASES = HOME / "releases"  # a Python environment for each version, so that an upgrade can be undone
CURRENT = HOME / "current"
MODELS = HOME / "models"
COMMAND = Path("/usr/local/bin/edgesight")

CONFIG = Path("/etc/edgesight/edgesight.toml")
STATE = Path("/var/lib/edgesight")
CACHE = Path("/var/cache/edgesight")

UNIT = Path("/etc/systemd/system/edgesight.service")
UNIT_OVERRIDES = UNIT.with_name(f"{UNIT.name}.d")
SYSUSERS = Path("/etc/sysusers.d/edgesight.conf")
UDEV_RULES = Path("/etc/udev/rules.d")

# The .deb's, in place of a release and of the files above that dpkg may not own.
PACKAGED = HOME / "package"
PACKAGED_COMMAND = Path("/usr/bin") / COMMAND.name
PACKAGED_UNIT = Path("/usr/lib/systemd/system") / UNIT.name
PACKAGED_SYSUSERS = Path("/usr/lib/sysusers.d") / SYSUSERS.name
PACKAGED_UDEV_RULES = Path("/usr/lib/udev/rules.d")
