"""The verdict on one image, as the tables, the report and a watch's output give it."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from covgeo.vision._defects import Defect
from covgeo.vision._images import HEAT_MAPS, MASKS


class InspectedPart(NamedTuple):
    """One image, with a score or else a problem. Its path is relative to the scored folder."""

    path: Path
    page: int | None  # in a file that has several
    shot: int  # counts the files that a watched folder has held under this name
    threshold: float
    score: float | None = None
    problem: str = ""
    defects: Sequence[Defect] = ()
    flawed: bool | None = None  # its label, if it has one

    @property
    def name(self) -> str:
        return as_text(self.path.as_posix())

    @property
    def rejected(self) -> bool:
        """Also if it could not be judged, so that a script which reads nothing else holds it."""
        return self.score is None or self.score > self.threshold

    @property
    def escaped(self) -> bool:
        return self.flawed is True and not self.rejected

    @property
    def falsely_rejected(self) -> bool:
        return self.flawed is False and self.rejected

    @property
    def heat_map(self) -> Path:
        return HEAT_MAPS / self._picture

    @property
    def mask(self) -> Path:
        return MASKS / self._picture

    @property
    def _picture(self) -> Path:
        """The old suffix stays, or a.png and a.jpg would share a file."""
        shot, page = f".{self.shot}" * (self.shot > 1), f".page{self.page}" * bool(self.page)
        name = f"{self.path.name}{shot}{page}.png"
        if len(encoded := os.fsencode(name)) > 255:  # the longest name that file systems take
            name = f"{name[:40]}-{hashlib.sha256(encoded).hexdigest()[:16]}.png"
        return self.path.with_name(name)


def as_text(name: str) -> str:
    """Bytes of a file name that are not UTF-8 are spelled out, as in `caf\\xe9.png`."""
    return os.fsencode(name).decode(errors="backslashreplace")
