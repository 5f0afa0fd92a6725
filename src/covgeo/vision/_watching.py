"""The images that arrive in a folder, each once it has been written to its end.

The folder is polled, because notifications do not reach across network shares.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from covgeo.vision._images import UnreadableImageError, files_in, images_among, read_pages

# Seconds without a change, before a file is tried and before one that does not decode is given up.
_SETTLED, _PATIENCE = 0.5, 5.0

_Version = tuple[int, int, int]  # a file's inode, size and time of change
Stamp = tuple[int, int]  # the last two, which outlast a remount or a copy to another disk


class _Waiting(NamedTuple):
    version: _Version
    since: float


class Arrivals:
    """A file arrives again whenever it is rewritten."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: dict[Path, _Waiting] = {}
        self._done: dict[Path, _Version] = {}

    def skip(self, path: Path, stamp: Stamp | None) -> None:
        """Take a file for done, if it has not changed since it had that stamp."""
        if (version := _version(path)) and version[1:] == stamp:
            self._done[path] = version

    def finished(self) -> Iterator[tuple[Path, Stamp]]:
        """Those that are whole now, or that never will be, oldest first."""
        waiting, now = self.waiting(), time.monotonic()
        for path in waiting:
            version, since = self._waiting[path]
            if now - since < _SETTLED or _version(path) not in (version, None):
                continue
            if now - since >= _PATIENCE or _decodes(path):
                self._done[path] = version
                yield path, version[1:]

    def waiting(self) -> list[Path]:
        """Look at the folder, and list the images that `finished` has not given, oldest first."""
        found = {path: version for path in _images(self._folder) if (version := _version(path))}
        self._done = {path: old for path, old in self._done.items() if found.get(path) == old}
        before, self._waiting = self._waiting, {}
        for path in found.keys() - self._done.keys():
            same = path in before and before[path].version == found[path]
            self._waiting[path] = before[path] if same else _Waiting(found[path], time.monotonic())
        return sorted(self._waiting, key=lambda path: (found[path][2], path))


def _images(folder: Path) -> list[Path]:
    while True:
        with suppress(FileNotFoundError):  # a sub-folder was moved away during the walk
            return images_among(list(files_in(folder)))


def _version(path: Path) -> _Version | None:
    with suppress(FileNotFoundError):  # it was renamed or removed since the folder was listed
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _decodes(path: Path) -> bool:
    return not any(isinstance(image, UnreadableImageError) for _, image in read_pages(path))
