"""The folder that `inspect score` writes, and which of the pictures in it are our own."""

import codecs
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from covgeo._files.atomic import replacing
from covgeo._files.results import csv_lines, write_csv
from covgeo.vision._engine import HEAT_MAPS, MASKS, REPORT, Defect, InspectedPart, as_text

SCORES, DEFECTS = "scores.csv", "defects.csv"
_HEADERS = {
    SCORES: ["path", "score", "defective", "problem", "page"],
    DEFECTS: ["path", *Defect._fields, "page"],
}
# Each picture holds its own place in the folder under this key. So it is recognised even after a
# run that was killed, and a copy that someone kept under another name is not.
_MARK = "covgeo"


class OutputFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stale = _own_pictures(folder)

    def save(self, picture: Image.Image, place: Path) -> None:
        mark = PngInfo()
        mark.add_text(_MARK, _spelling(place))
        (self._folder / place).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._folder / place) as draft:
            picture.save(draft, compress_level=1, pnginfo=mark)
        self._stale.discard(place)

    def keep(self, places: Iterable[Path]) -> None:
        self._stale.difference_update(places)

    def write_tables(self, parts: Sequence[InspectedPart]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, rows in _rows(parts).items():
            write_csv(self._folder / name, _HEADERS[name], rows)

    def append_rows(self, parts: Sequence[InspectedPart]) -> bool:
        """Add to the tables, or say that they must be written anew."""
        for name, rows in _rows(parts).items():
            columns = [
                [None if cell is None else str(cell) for cell in each]
                for each in zip(*rows, strict=True)
            ]
            lines = csv_lines(columns) if rows else b""
            with (self._folder / name).open("a+b") as file:
                file.seek(0)
                start = file.read(len(codecs.BOM_UTF8))
                # It was moved away, or Excel now needs the mark that says it is UTF-8.
                if not start or (start != codecs.BOM_UTF8 and not lines.isascii()):
                    return False
                file.write(lines)
        return True

    def write_report(self, text: str) -> None:
        """Also remove the pictures of earlier runs, to which nothing now refers."""
        with replacing(self._folder / REPORT) as draft:
            draft.write_text(text, "utf-8")
        while self._stale:
            place = self._stale.pop()
            (self._folder / place).unlink(missing_ok=True)
            with suppress(OSError):  # at the first folder that still holds something
                for parent in place.parents[:-1]:
                    (self._folder / parent).rmdir()


def _rows(parts: Sequence[InspectedPart]) -> dict[str, list[tuple[object, ...]]]:
    """The scores come last, so that whoever sees a part's row finds its defects."""
    return {
        DEFECTS: [(part.name, *each, part.page) for part in parts for each in part.defects],
        SCORES: [
            (part.name, part.score, part.rejected, as_text(part.problem), part.page)
            for part in parts
        ],
    }


def _own_pictures(folder: Path) -> set[Path]:
    files = (file for name in (HEAT_MAPS, MASKS) for file in (folder / name).rglob("*.png"))
    places = (file.relative_to(folder) for file in files)
    return {place for place in places if _mark_of(folder / place) == _spelling(place)}


def _mark_of(file: Path) -> str | None:
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as picture:
        return picture.info.get(_MARK)
    return None


def _spelling(place: Path) -> str:
    return ascii(place.as_posix())
