"""The numbers of a long text table, kept on disk so that a second pass need not parse them."""

import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def is_worth_keeping(text: Path) -> bool:
    """Whether it takes a while to parse, and its numbers surely fit on the disk."""
    room = shutil.disk_usage(tempfile.gettempdir()).free
    return 2**23 < text.stat().st_size < min(2**30, room / 20)


class Replay:
    """Gives once more what went through `record`. Nobody else can write to its file."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(), 0  # noqa: SIM115

    def record(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            pickle.dump(item, self._file, protocol=5)
            self._count += 1
            yield item

    def __iter__(self) -> Iterator[Any]:
        with self._file as file:
            file.seek(0)
            yield from (pickle.load(file) for _ in range(self._count))
