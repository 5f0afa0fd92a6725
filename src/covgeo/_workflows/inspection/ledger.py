"""The record from which a watch goes on after a restart: a line of JSON for each file judged.

The tables cannot serve, since two files are never written at once, and people open and save them.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from covgeo._files.atomic import lock
from covgeo._files.streams import named_failures
from covgeo.vision._engine import Defect, InspectedPart, Stamp

LEDGER = ".watch.jsonl"


class Ledger:
    """`entries` has the stamp of each file that earlier watches judged, and its pages' verdicts."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        file.truncate(file.tell() - len(torn))  # a kill cut it short, so its image comes again
        try:
            self.entries = [_entry(**json.loads(line)) for line in lines]
        except (ValueError, TypeError, KeyError):
            raise ValueError(f"{file.name} is damaged. Give another folder.") from None

    def append(self, stamp: Stamp | None, parts: Sequence[InspectedPart]) -> None:
        pages = [part._asdict() | {"path": part.path.as_posix()} for part in parts]
        self._file.write(json.dumps({"stamp": stamp, "pages": pages}).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def ledger_of(folder: Path) -> Iterator[Ledger]:
    """The ledger of a folder of results, which no other watch can have meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    with named_failures(folder), (folder / LEDGER).open("a+b") as file:
        lock(file, folder)
        yield Ledger(file)


def _entry(stamp: Any, pages: list[dict[str, Any]]) -> tuple[Stamp | None, list[InspectedPart]]:
    parts = [
        InspectedPart(**page)._replace(
            path=Path(page["path"]), defects=list(map(Defect._make, page["defects"]))
        )
        for page in pages
    ]
    return stamp and tuple(stamp), parts
