"""Named arrays from .npz, .npy and MATLAB files."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from covgeo._files.atomic import replacing

_DAMAGE = ValueError, TypeError, IndexError, EOFError, OSError, zipfile.BadZipFile, zlib.error


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a file by name. The one array of an .npy file is named "X"."""
    from scipy.io.matlab import MatReadError

    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".npy", ".mat"):
        raise ValueError(f"{path} is not an .npz, .npy or .mat file.")
    with open(path, "rb") as file:
        try:
            if suffix == ".mat":
                return _matlab_arrays(file)
            found = np.load(file)
            return {"X": found} if isinstance(found, np.ndarray) else _plain_arrays(found)
        except NotImplementedError:
            raise ValueError(f"{path} is a MATLAB 7.3 file. Save it again with -v7.") from None
        except (*_DAMAGE, MatReadError) as error:
            # NumPy's own advice here is to unpickle, which would run whatever the file holds.
            pickled = "pickle" in str(error)
            cause = (
                "it is foreign, or holds Python objects; save plain arrays" if pickled else error
            )
            raise ValueError(f"Cannot read {path}: {cause}.") from None


def _plain_arrays(archive: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Python objects are not unpickled. An empty array of dtype object stands for each."""
    arrays = {}
    for name in archive:
        try:
            arrays[name] = archive[name]
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            arrays[name] = np.empty(0, object)
    return arrays


def _matlab_arrays(file: object) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    arrays = {name: value for name, value in loadmat(file).items() if not name.startswith("__")}
    for value in list(arrays.values()):
        if value.dtype.names and value.size == 1:  # the fields of a struct count as arrays
            arrays = {field: value[field].item() for field in value.dtype.names} | arrays
    for name, value in arrays.items():
        if value.dtype.kind == "U":  # the rows of a character matrix are padded to one length
            arrays[name] = np.char.rstrip(value)
        elif value.dtype == object and len({np.shape(cell) for cell in value.flat}) == 1:
            cells = np.stack(list(value.flat))  # a cell array of labels, or of matrices
            arrays[name] = cells.ravel() if len(cells) == cells.size else cells
    return arrays


def check_table_output(path: Path, side: int) -> None:
    """Refuse, before the work, a file that `write_table` could not write a square table to."""
    if path.suffix.lower() not in (".npy", ".csv", ".mat"):
        raise ValueError(f"{path} must end in .npy, .csv or .mat.")
    if path.suffix.lower() == ".mat" and 8 * side**2 >= 2**31:
        raise ValueError(f"A .mat file holds at most 2 GB, too little for {side:,}². Use .npy.")


def write_table(path: Path, name: str, table: np.ndarray) -> None:
    """Write a table of numbers, with all their digits, in the format that the suffix names."""
    from scipy.io import savemat

    with replacing(path) as draft, draft.open("wb") as file:
        match path.suffix.lower():
            case ".npy":
                np.save(file, table)
            case ".mat":
                savemat(file, {name: table})
            case _:
                np.savetxt(file, table, fmt="%.17g", delimiter=",")
