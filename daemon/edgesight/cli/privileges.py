"""Drops from root to the service's user, who can write the config and so choose the code that it names."""

import os
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgesight.plumbing.files import CREDENTIAL_STORE, INSTALLED_STATE

USER = "edgesight"
INSTALLED_CACHE = Path("/var/cache/edgesight")
UNIT_FOLDERS = Path("/etc/systemd/system"), Path("/usr/lib/systemd/system")
LENT_CREDENTIALS = Path("/run/edgesight-credentials")


def become_service_user(config: Path) -> Path:
    """If this is root and the config is the service's, be its user from now on. Returns `config`."""
    if user := _service_user_of(config):
        _lend_credentials(user)
        _take_on(user)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    return config


@contextmanager
def as_service_user(config: Path) -> Iterator[None]:
    """Be the service's user for one block, which must run no code that the config names."""
    if not (user := _service_user_of(config)):
        yield
        return
    groups = os.getgroups()
    _take_on(user)
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(os.getgid())
        os.setgroups(groups)


def _service_user_of(config: Path) -> pwd.struct_passwd | None:
    """The service's user, if this is root and that user owns the config or a folder on the way to it."""
    with suppress(KeyError):
        user = pwd.getpwnam(USER)
        ways = (config.absolute(), Path(os.path.realpath(config))) if os.geteuid() == 0 else ()
        for path in (each for way in ways for each in (way, *way.parents)):
            with suppress(OSError):
                if path.lstat().st_uid == user.pw_uid:
                    return user
    return None


def _take_on(user: pwd.struct_passwd) -> None:
    """Take on the groups and folders that the unit gives this user."""
    for variable, folder in (("STATE_DIRECTORY", INSTALLED_STATE), ("CACHE_DIRECTORY", INSTALLED_CACHE)):
        with suppress(OSError):  # systemd has made it already
            folder.mkdir(0o750)
            os.chown(folder, user.pw_uid, user.pw_gid)
        os.environ[variable] = str(folder)
    os.environ |= {"HOME": user.pw_dir, "XDG_CACHE_HOME": str(INSTALLED_CACHE)}
    os.initgroups(USER, user.pw_gid)


def _lend_credentials(user: pwd.struct_passwd) -> None:
    """Copy to /run the credentials that the unit loads, which the service can read anyway."""
    patterns = f"{USER}.service", f"{USER}.service.d/*.conf"
    units = "\n".join(
        p.read_text() for folder in UNIT_FOLDERS for each in patterns for p in folder.glob(each)
    )
    with suppress(OSError):
        shutil.rmtree(LENT_CREDENTIALS, ignore_errors=True)
        LENT_CREDENTIALS.mkdir(0o700)
        for name, origin in re.findall(r"(?m)^LoadCredential=(\w[\w.-]*)(?::(.+))?$", units):
            with suppress(OSError):
                shutil.copyfile(CREDENTIAL_STORE / (origin or name), LENT_CREDENTIALS / name)
                (LENT_CREDENTIALS / name).chmod(0o444)
        os.chown(LENT_CREDENTIALS, 0, user.pw_gid)
        LENT_CREDENTIALS.chmod(0o750)
        os.environ["CREDENTIALS_DIRECTORY"] = str(LENT_CREDENTIALS)
