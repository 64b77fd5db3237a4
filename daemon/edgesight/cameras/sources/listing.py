"""One scan of a watched folder: the files to analyse, and all that is left out, with its cause."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from edgesight import limits
from edgesight.cameras.sources.files import PICTURE_SUFFIXES
from edgesight.errors import Unavailable

Cause = Literal["unreadable", "damaged", "too_large", "unsupported", "linked", "failed"]

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".asf",
    ".3gp", ".flv", ".dav", ".mjpg", ".mjpeg", ".264", ".h264", ".265", ".h265",
}  # fmt: skip
# Pictures that can't be decoded. Unlike a log or an index, one of these may show something.
_UNSUPPORTED_SUFFIXES = {
    ".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".gif", ".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw",
    ".orf", ".raf", ".rw2", ".pef",
}  # fmt: skip
# Thumbnails and deleted files, as NASes and operating systems keep them.
_SYSTEM_FOLDERS = {
    "@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot", "$recycle.bin", "lost+found",
    "system volume information",
}  # fmt: skip
_LINK_ADVICE = "a link to a folder isn't followed; mount that folder here, or give it its own camera"


class Found(NamedTuple):
    """A picture or video, as a scan saw it."""

    path: str  # within the folder
    size: int
    modified: float

    @property
    def is_video(self) -> bool:
        """Whether the file is a video, by its suffix alone."""
        return Path(self.path).suffix.lower() in VIDEO_SUFFIXES


class Fault(NamedTuple):
    """Why a file or subfolder isn't analysed."""

    path: str  # within the folder
    cause: Cause
    detail: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.detail}")


@dataclass
class Listing:
    """Everything in a folder and under it. A subfolder that isn't entered counts as one item."""

    files: dict[str, Found] = field(default_factory=dict)  # by `key_of`
    faults: list[Fault] = field(default_factory=list)
    ignored: int = 0  # hidden, or no picture or video


def printable(text: str) -> str:
    r"""Escape each byte of a file's name that isn't UTF-8, as in \xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def key_of(path: str, status: os.stat_result) -> str:
    """A key that changes when the file does. Receipts store these, so no release may change the formula."""
    return hashlib.sha256(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:16]


def scan(folder: Path, *, is_bounded: bool = True) -> Listing:
    """List a folder. Raises Unavailable if it can't be read, or `is_bounded` and has too many files."""
    if not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
        raise Unavailable(f"{folder}: no such folder, or no permission to read it")
    listing, subfolders = Listing(), [""]
    while subfolders:
        prefix = subfolders.pop()
        try:
            subfolders += _scan_one(folder, prefix, listing, is_bounded)
        except OSError as error:
            if not prefix:
                raise Unavailable(f"{folder}: {error.strerror}") from None
            if not isinstance(error, FileNotFoundError):
                listing.faults.append(Fault(prefix, "unreadable", str(error.strerror)))
    return listing


def _scan_one(folder: Path, prefix: str, listing: Listing, is_bounded: bool) -> list[str]:
    """Add one subfolder's files to the listing. Returns its own subfolders."""
    subfolders, unsupported, picture_stems = [], [], set()
    with os.scandir(folder / prefix) as entries:
        for entry in entries:
            path = prefix + entry.name
            stem, suffix = os.path.splitext(entry.name.lower())  # noqa: PTH122 - a Path costs more than a stat
            if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FOLDERS:
                listing.ignored += 1
            elif entry.is_dir(follow_symlinks=False):
                subfolders.append(f"{path}/")
            elif suffix in PICTURE_SUFFIXES:
                picture_stems.add(stem)
                _add_file(entry, path, listing)
            elif suffix in VIDEO_SUFFIXES:
                _add_file(entry, path, listing)
            elif suffix in _UNSUPPORTED_SUFFIXES:
                unsupported.append((stem, path))
            elif entry.is_symlink() and _leads_out(Path(entry.path), folder):
                # Not followed: it could lead to the saved pictures, and each would then make another.
                listing.faults.append(Fault(path, "linked", _LINK_ADVICE))
            else:
                listing.ignored += 1
            if is_bounded and len(listing.files) + len(unsupported) > limits.WATCHED_FILES:
                limit = f"{limits.WATCHED_FILES:,} pictures and videos"
                raise Unavailable(f"{folder}: more than the limit of {limit}; move the old ones out")
    for stem, path in unsupported:
        if stem in picture_stems:  # a raw file beside its JPEG
            listing.ignored += 1
        else:
            listing.faults.append(Fault(path, "unsupported", "this format can't be read; save it as JPEG"))
    return subfolders


def _add_file(entry: os.DirEntry[str], path: str, listing: Listing) -> None:
    try:
        status = entry.stat()
    except OSError as error:
        if entry.is_symlink() or not isinstance(error, FileNotFoundError):  # else it has just gone
            listing.faults.append(Fault(path, "unreadable", str(error.strerror)))
        return
    if stat.S_ISREG(status.st_mode):
        listing.files[key_of(path, status)] = Found(path, status.st_size, status.st_mtime)
    else:
        listing.faults.append(Fault(path, "unreadable", "not a regular file"))


def _leads_out(link: Path, folder: Path) -> bool:
    """Whether it leads to a folder that the scan doesn't reach anyway."""
    return os.path.isdir(link) and not link.resolve().is_relative_to(folder.resolve())  # noqa: PTH112 - never raises
