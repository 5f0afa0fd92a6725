"""A domain on disk: rows of features with their classes, in a table or an archive of arrays."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from covgeo._arrays.checks import as_finite
from covgeo._errors import listing, warn
from covgeo._files.arrays import read_arrays
from covgeo._files.gaps import Gaps
from covgeo._files.streams import on_disk
from covgeo._files.tables import Reading, Table
from covgeo._findings import listening

_LABEL_NAMES = "label", "labels", "class", "y", "target", "category"
_MOST_CLASSES = 1000
# What loggers write for a missing value: nines, negative hundreds, and the ends of an integer.
_CODE = re.compile(r"-?(99+(\.9+)?|[67]999|3276[78]|65535)|-([1-9]00+|777+|888+|999.25)")
_log = logging.getLogger("covgeo")


class Domain(NamedTuple):
    path: Path
    X: np.ndarray
    names: list[str] | None  # of the features, if the file names them
    labels: np.ndarray  # text, and empty where the class is not known
    text: dict[str, list[str]]  # columns that are neither, such as ids
    contents: list[str]  # the names of all columns or arrays


def read_domain(
    path: Path, label: str | None, exclude: Sequence[str], reading: Reading, like: Domain | None
) -> Domain:
    """Read a domain with the same features as `like`, in the same order, if that is given."""
    copy = on_disk(path)
    if copy.suffix.lower() in (".npz", ".mat"):
        domain = _from_arrays(path, copy, label, reading)
    else:
        named = [label] if label else _LABEL_NAMES
        with listening(lambda finding: _log.info(finding.message)):
            table = Table(path, reading, named=[*named, *exclude], copy=copy)
            domain = _from_table(table, label, exclude, like)
    if (classes := len(set(domain.labels.tolist()) - {""})) > _MOST_CLASSES:
        raise ValueError(
            f"{path} has {classes:,} classes, and the limit is {_MOST_CLASSES:,}. That looks like "
            "a measurement or an id. Name the class with --label."
        )
    if not reading.missing:
        _refuse_codes(domain)
    if like and domain.X.shape[1] != like.X.shape[1]:
        raise ValueError(
            f"{like.path} has {like.X.shape[1]} features and {path} has {domain.X.shape[1]}. "
            "Give both the same features, or drop columns with --exclude."
        )
    if like and (like.names is None) != (domain.names is None):
        warn(f"The columns of {like.path} and {path} were matched by position, for lack of names.")
    return domain


def _refuse_codes(domain: Domain) -> None:
    """A value such as -999 further from its column than that is wide. A 99 must repeat."""
    for ends in domain.X.min(axis=0), domain.X.max(axis=0):
        for index, code in enumerate(ends):
            if abs(code) < 1e19 and not _CODE.fullmatch(f"{code:.7g}"):
                continue
            (rows,) = np.nonzero(domain.X[:, index] == code)
            rest, is_odd = np.delete(domain.X[:, index], rows), len(rows) > 1 or abs(code) >= 999
            if is_odd and len(rest) >= 8 and abs(rest - code).min() > np.ptp(rest) > 0:
                name = repr(domain.names[index]) if domain.names else index + 1
                raise ValueError(
                    f"In {domain.path}, column {name} has {code:.7g} in {len(rows):,} row(s), "
                    f"first in row {rows[0] + 1}, far from all its other values. If it stands for "
                    "a missing value, mend or remove those rows, or --exclude the column. "
                    "If it is real, give --missing=none."
                )


def no_classes(path: Path, contents: Sequence[str]) -> ValueError:
    return ValueError(f"{path} has no classes. Name them with --label: it has {listing(contents)}.")


def _from_table(
    table: Table, label: str | None, exclude: Sequence[str], like: Domain | None
) -> Domain:
    path = table.path
    if like is None:
        for name in exclude:
            table.column(name)
    candidates = list(filter(None, map(table.find, [label] if label else _LABEL_NAMES)))
    if not candidates and like is None:
        raise no_classes(path, table.names)
    if len(candidates) > 1:
        raise ValueError(f"In {path}, {listing(candidates)} could hold the class. Choose: --label")
    left_out = {*candidates, *map(table.find, exclude)}
    features = [name for name in table.features if name not in left_out]
    if like and like.names and table.has_header:
        wanted = [table.column(name) for name in like.names]
        # Whether a column is a counter depends on its values, so `like` may have set it aside.
        known = {*wanted, *map(table.find, like.text)}
        if extra := [name for name in features if name not in known]:
            raise ValueError(
                f"{path} has features that {like.path} lacks: {listing(extra)}. "
                "Drop them with --exclude, or name the class with --label."
            )
        features = wanted
    used = {*features, *candidates}
    unused = [f"{n} ({table.unused.get(n, 'left out')})" for n in table.names if n not in used]
    if unused:
        _log.info(f"{path}: Not used: {listing(unused)}.")
    try:
        X, text = table.read(features)
    except ValueError as error:
        gaps = Gaps(features)
        for block in table.blocks(features):
            gaps.add(block.values)
        advice = f" {gaps.sentence()} To do without a column: --exclude." * bool(gaps.by_column())
        raise ValueError(f"{error}{advice}") from None
    labels = text.pop(candidates[0]) if candidates else [""] * len(X)
    if table.source.separator is None:
        labels = _without_point(labels)
    names = features if table.has_header else None
    return Domain(path, X, names, _as_classes(labels), text, table.names)


def _from_arrays(path: Path, copy: Path, label: str | None, reading: Reading) -> Domain:
    arrays = read_arrays(copy)
    contents, shapes = [arrays.contents()], arrays.shapes
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 1]
    features = [name for name in arrays.find("X") if name in matrices or name == "X"] or matrices
    if len(features) != 1 or len(shapes[features[0]]) != 2 or 0 in shapes[features[0]]:
        raise ValueError(f"{path} needs an array X of (rows, features). It has {contents[0]}.")
    X = as_finite(arrays[features[0]], f"{path}: {features[0]}")
    if (coded := np.isin(X, np.array(reading.codes, X.dtype)).any(axis=1)).any():
        raise ValueError(f"{path}, row {coded.argmax() + 1} has a missing code. Remove that row.")
    found = [key for name in ([label] if label else _LABEL_NAMES) for key in arrays.find(name)]
    if len(found) > 1:
        raise ValueError(f"In {path}, {listing(found)} could hold the class. Choose: --label")
    y = arrays[found[0]] if found else np.full(len(X), "")
    if y.size != len(X) or y.squeeze().ndim > 1:
        raise ValueError(f"{path} needs one class for each row. It has {contents[0]}.")
    return Domain(path, X, None, _as_classes(_without_point(y.astype(str).ravel())), {}, contents)


def _without_point(labels: Sequence[str] | np.ndarray) -> list[str]:
    """Whole numbers that were stored as floats, as MATLAB stores all: 1.0 was written as 1."""
    if all(re.fullmatch(r"-?\d+\.\d+|nan|", label) for label in set(labels)):
        return [label.removesuffix(".0") for label in labels]
    return list(labels)


def _as_classes(cells: Iterable[str]) -> np.ndarray:
    """The classes as they are written, with one encoding for each accented letter."""
    classes = (unicodedata.normalize("NFC", cell).strip() for cell in cells)
    return np.array(["" if name.casefold() in ("nan", "?") else name for name in classes])
