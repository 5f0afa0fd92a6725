"""Results as CSV that a spreadsheet shows as it was written."""

import csv
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import chain

from covgeo._files.atomic import replacing

# What a spreadsheet would run as a formula: these first characters, except in a plain number.
_FORMULA = re.compile(r"(?![+-]?[\d.,]+([eE][+-]?\d+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r])")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str] | None, rows: Iterable[Iterable[object]]
) -> None:
    """Write `rows`, which may be a generator, whole or not at all. None is an empty cell.

    Text that looks like a formula gets a leading apostrophe. The file is UTF-8, and starts with
    a byte-order mark only if it is not plain ASCII, since Excel would otherwise garble it.
    """
    plain = True

    def literal(cell: str) -> str:
        nonlocal plain
        plain = plain and cell.isascii()
        return f"'{cell}" if _FORMULA.match(cell) else cell

    with (
        replacing(path) as draft,
        tempfile.TemporaryFile(
            "w+", encoding="utf-8", errors="replace", newline="", dir=draft.parent
        ) as body,
    ):
        csv.writer(body).writerows(
            [literal(cell) if isinstance(cell, str) else cell for cell in row]
            for row in chain([] if header is None else [header], rows)
        )
        body.seek(0)
        with draft.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
            shutil.copyfileobj(body, file)
