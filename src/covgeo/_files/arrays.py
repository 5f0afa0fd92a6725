"""Named arrays from .npz, .npy and MATLAB files, each loaded only when it is asked for."""

import math
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse
from scipy.io import savemat

from covgeo._arrays.memory import check_fits
from covgeo._errors import listing
from covgeo._files.atomic import replacing
from covgeo._files.matlab import matlab_members
from covgeo._files.members import Member, check_unpacked
from covgeo._files.streams import STANDARD, on_disk

ARRAY_SUFFIXES = (".npz", ".npy", ".mat")


class Arrays(Mapping[str, np.ndarray]):
    """The arrays of a file by name. `shapes` and `find` tell of them without loading any.

    A field of a MATLAB struct goes by its own name, or as "struct.field" where that is taken.
    """

    def __init__(self, source: str, members: Iterable[Member], matlab: bool = False) -> None:
        fields = [(member.name.rpartition(".")[2], member) for member in members]
        uses = Counter(field for field, _ in fields)
        self.source, self.matlab = source, matlab
        self._members = {field if uses[field] == 1 else m.name: m for field, m in fields}
        self.keys_by_path = {member.name: name for name, member in self._members.items()}
        self.shapes = {name: member.shape for name, member in self._members.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        check_fits(member.shape, f"{name!r} in {self.source}", "Save a part of it.")
        with reading(f"{name!r} in {self.source}"):
            values = member.load()
            return values.toarray() if sparse.issparse(values) else values

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def is_readable(self, name: str) -> bool:
        """False for MATLAB's objects, such as a string or a datetime."""
        return self._members[name].readable

    def layout(self, name: str) -> tuple[int, ...]:
        """The shape of the cell array that this one was stacked from, or () if there is none."""
        return self._members[name].layout

    def find(self, name: str) -> list[str]:
        """The array of exactly this name, or else those so named in another case or in a struct."""
        ending = f".{name}".casefold()
        alike = [
            key for key, m in self._members.items() if f".{m.name}".casefold().endswith(ending)
        ]
        return [name] if name in self else alike

    def contents(self) -> str:
        """Each name with its shape, for messages."""
        return listing([f"{name} {shape}" for name, shape in self.shapes.items()]) or "nothing"


def read_arrays(path: str | os.PathLike[str]) -> Arrays:
    """Open a file, or standard input for "-". The one array of an .npy file is named "X"."""
    source, path = "standard input" if Path(path) == STANDARD else str(path), on_disk(Path(path))
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise ValueError(f"{source} is not an .npz, .npy or .mat file.")
    with path.open("rb") as file, reading(source):
        start = file.read(len(npy.MAGIC_PREFIX))
        if start == npy.MAGIC_PREFIX:
            return Arrays(source, [_numpy_member("X", partial(path.open, "rb"), path)])
        if start.startswith(b"PK"):
            return Arrays(source, _archive_members(path))
        if start == b"MATLAB" or path.suffix.lower() == ".mat":  # version 4 has no signature
            return Arrays(source, matlab_members(path), matlab=True)
        raise ValueError("it is not a NumPy or MATLAB file" if start else "it is empty")


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name the file in a failure of another library's parser, which can raise anything."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or "it is damaged"
        raise ValueError(f"Cannot read {what}: {cause}.") from None


def _numpy_member(name: str, opened: Callable[[], Any], path: Path) -> Member:
    with opened() as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)

    def load() -> np.ndarray:
        if dtype.hasobject:  # unpickling would run whatever the file holds
            raise ValueError("it holds Python objects. Save plain numbers or text")
        check_unpacked(math.prod(shape) * dtype.itemsize, path)
        with opened() as file:
            return npy.read_array(file)

    return Member(name, shape, load)


def _archive_members(path: Path) -> list[Member]:
    archive = zipfile.ZipFile(path)  # open for as long as its members are kept
    members = {
        name: _numpy_member(name.removesuffix(".npy"), partial(archive.open, name), path)
        for name in archive.namelist()
        if name.endswith(".npy") and not name.startswith("__MACOSX/")
    }
    if {"format.npy", "shape.npy", "data.npy"} <= set(members):  # from scipy.sparse.save_npz
        check_unpacked(sum(each.file_size for each in archive.infolist()), path)
        shape = tuple(members["shape.npy"].load().tolist())
        members["data.npy"] = Member("X", shape, partial(sparse.load_npz, path))
    return list(members.values())


def check_table_output(path: Path, side: int) -> None:
    """Refuse, before the work, a file that `write_table` could not write a square table to."""
    if path != STANDARD and path.suffix.lower() not in (".npy", ".csv", ".mat"):
        raise ValueError(f"{path} must end in .npy, .csv or .mat.")
    if path.suffix.lower() == ".mat" and 8 * side**2 >= 2**31:
        raise ValueError(f"A .mat file holds at most 2 GB, too little for {side:,}². Use .npy.")


def write_table(path: Path, name: str, table: np.ndarray) -> None:
    """Write a table of numbers, with all their digits, in the format that the suffix names."""
    with replacing(path) as draft, draft.open("wb") as file:
        match path.suffix.lower():
            case ".npy":
                np.save(file, table)
            case ".mat":
                savemat(file, {name: table})
            case _:
                np.savetxt(file, table, fmt="%.17g", delimiter=",")
