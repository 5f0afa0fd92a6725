"""The variables of a MATLAB file as arrays, whatever its version.

SciPy and pymatreader read them. The layout of version 5 is in MathWorks' "MAT-File Format".
"""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatlabOpaque, matfile_version

from covgeo._errors import needs_extra
from covgeo._files.members import Member, check_unpacked

_HEADER, _COMPRESSED, _OBJECT = 128, 15, 17  # bytes; a type of element; a class of array
_PEEK = 1024  # bytes that hold a variable's class, shape and name
_HANDLE = 0xDD000000  # starts the numbers that stand for an object in version 7.3
_NESTED = ("struct", "cell", "char")  # only their contents tell their shapes
_NUMERIC = ("double", "single", "int", "uint", "logical", "sparse", "unknown")

Variable = tuple[str, tuple[int, ...], str, int]  # name, shape, class, and bytes once unpacked


def matlab_members(path: Path) -> Iterator[Member]:
    hdf5 = matfile_version(path, appendmat=False)[0] == 2

    def load(name: str, size: int, shape: tuple[int, ...] | None = None) -> Any:
        check_unpacked(size, path)
        if not hdf5:
            return loadmat(path, appendmat=False, variable_names=[name])[name]
        import pymatreader

        with warnings.catch_warnings(action="ignore"):  # of objects, which are set aside below
            value = pymatreader.read_mat(path, [name])[name]  # without its axes of length 1
        return np.reshape(value, shape) if shape else value

    for name, shape, kind, size in variables(path):
        if name.startswith(("__", "#")):  # MATLAB's own bookkeeping
            continue
        if kind in _NESTED:
            yield from _unpacked(name, load(name, size), shape)
        elif kind.startswith(_NUMERIC):
            yield Member(
                name, shape, partial(load, name, size, None if kind == "sparse" else shape)
            )
        else:
            yield _object(name)


def variables(path: Path) -> list[Variable]:
    version = matfile_version(path, appendmat=False)[0]
    if version == 0:  # version 4 has neither objects nor compression
        return [(name, shape, kind, 0) for name, shape, kind in whosmat(path, appendmat=False)]
    if version == 1:
        return list(_version_5(path))
    with needs_extra("matlab", "A MATLAB 7.3 file"):
        import h5py
        import pymatreader

    sizes: dict[str, int] = {}

    def add(name: str, node: Any) -> None:
        top = name.partition("/")[0]
        sizes[top] = sizes.get(top, 0) + getattr(node, "nbytes", 0)

    with h5py.File(path) as file:
        file.visititems(add)
    cells = sizes.get("#refs#", 0)  # the contents of all cell arrays lie together
    return [
        (name, shape, kind, sizes[name] + cells * (kind in _NESTED))
        for name, shape, kind in pymatreader.whosmat(path)
    ]


def _version_5(path: Path) -> Iterator[Variable]:
    """`whosmat` fails on a file that has an object, so it is shown one variable at a time."""
    with path.open("rb") as file:
        header = file.read(_HEADER)
        words = struct.Struct("<2I" if header.endswith(b"IM") else ">2I").unpack_from
        while tag := file.read(8):
            kind, stored = words(tag)
            end, start = file.tell() + stored, file.read(min(stored, _PEEK))
            start = (
                zlib.decompressobj().decompress(start, _PEEK)
                if kind == _COMPRESSED
                else tag + start
            )
            if words(start, 16)[0] & 0xFF == _OBJECT:
                small, length = words(start, 24)  # a name of up to four letters shares its tag
                name = start[28 : 28 + (small >> 16)] if small >> 16 else start[32 : 32 + length]
                yield name.decode("latin1"), (), "object", 0
            else:
                yield (*whosmat(io.BytesIO(header + start))[0], words(start)[1])
            if file.seek(end) > path.stat().st_size + 7:  # the last padding may be missing
                raise ValueError("it is cut short")


def _object(name: str) -> Member:
    def load() -> None:
        raise ValueError(
            "it is a MATLAB object, such as a string, categorical, datetime or table. "
            "Save it as numbers, or with cellstr"
        )

    return Member(name, (), load, readable=False)


def _is_object(value: Any) -> bool:
    handle = getattr(value, "dtype", None) == np.uint32 and value.size and value.flat[0] == _HANDLE
    return value is None or isinstance(value, MatlabOpaque) or bool(handle)


def _unpacked(name: str, value: Any, layout: tuple[int, ...] = ()) -> Iterator[Member]:
    """The arrays in a MATLAB value, as SciPy or pymatreader gives it."""
    if _is_object(value):
        yield _object(name)
        return
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {f: value[f].item() if value.size == 1 else value[f] for f in value.dtype.names}
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _unpacked(f"{name}.{field}", inner)
        return
    if getattr(value, "dtype", None) == np.dtype(object):  # MATLAB counts down each column in turn
        layout, value = value.shape, list(value.ravel(order="F"))
    if isinstance(value, list):
        value = _stacked(value)
    elif not sparse.issparse(value):
        value = np.asarray(value)
    if value.dtype.kind == "U":  # the rows of a character matrix are padded to one length
        value = np.char.rstrip(value)
    yield Member(name, value.shape, lambda: value, layout)


def _stacked(cells: list[Any]) -> np.ndarray:
    """A cell array of labels, or of matrices, as one array. Any other stays a vector of objects."""
    ragged = np.fromiter(cells, object, len(cells))
    if any(isinstance(cell, list | dict) or _is_object(cell) for cell in cells):
        return ragged
    plain = [np.asarray(cell) for cell in cells]
    if not plain or any(cell.dtype.kind not in "fiubcU" for cell in plain):
        return ragged
    if all(cell.size <= 1 for cell in plain):  # an empty cell is a missing word or number
        items = [cell.item() if cell.size else np.nan for cell in plain]
        if any(isinstance(item, str) for item in items):
            items = [x if isinstance(x, str) else f"{x:.15g}".replace("nan", "") for x in items]
        return np.array(items)
    alike = len({(cell.shape, cell.dtype.kind == "U") for cell in plain}) == 1
    return np.stack(plain) if alike else ragged
