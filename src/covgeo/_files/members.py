"""An array in a file, known by its name and shape before it is loaded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_HARMLESS = 64 << 20  # bytes
_MOST_EXPANSION = 100  # measurements pack to a tenth at best, and zeros to a thousandth


class Member(NamedTuple):
    name: str  # in full: "data.covs" for a field of the struct "data"
    shape: tuple[int, ...]
    load: Callable[[], Any]
    layout: tuple[int, ...] = ()  # of the cell array that it was stacked from, if that is known
    readable: bool = True


def most_unpacked(path: Path) -> int:
    """The bytes that a compressed file may expand to."""
    return max(_HARMLESS, _MOST_EXPANSION * path.stat().st_size)


def check_unpacked(size: int, path: Path) -> None:
    """Refuse, before it is unpacked, what would fill the memory from a small file."""
    if size > most_unpacked(path):
        raise ValueError(
            f"it unpacks to more than the limit of {_HARMLESS >> 20} MiB or {_MOST_EXPANSION} "
            "times the size of the file. If that is meant, save it without compression"
        )
