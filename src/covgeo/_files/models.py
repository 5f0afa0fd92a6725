"""Saved objects: safetensors files with the object described in JSON metadata."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from covgeo._files.atomic import replacing
from covgeo._files.states import FOREIGN_NAMES, UnknownKindError, decode, encode, kind_of

_FORMAT = 1


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted object to a file, whole or not at all.

    The file is safetensors with JSON metadata, so it holds no code. It opens in every later
    release.

    Parameters
    ----------
    obj : object
        `Moments`, `Mahalanobis`, `PaDiM`, `PatchMixture` or a fitted covgeo estimator. Also a
        `Pipeline` of such estimators with scikit-learn's `StandardScaler` and linear classifiers.
    path : str or path
        The file to write or replace.

    Raises
    ------
    TypeError
        For anything else, or an object that holds something else, such as your own `Metric`.

    Examples
    --------
    >>> import tempfile, covgeo
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     covgeo.save(covgeo.covariance.Moments().update([[1], [3]]), f"{folder}/moments")
    ...     covgeo.load(f"{folder}/moments").mean
    array([2.])
    """
    if (kind := kind_of(obj)) is None:
        raise TypeError(
            f"Cannot save a {type(obj).__name__}. save(obj, path) takes covgeo's fitted objects "
            f"and {FOREIGN_NAMES}, but not their subclasses."
        )
    arrays: dict[str, np.ndarray] = {}
    description = json.dumps(encode(obj, kind, arrays), allow_nan=False)
    metadata = {
        "covgeo_format": str(_FORMAT),
        "object": description,
        "crc32": _checksum(description, arrays),
    }
    with replacing(path) as draft:
        usual_mode = draft.stat().st_mode
        try:
            save_file(arrays, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        draft.chmod(usual_mode)  # safetensors lets only the owner read what it writes


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote.

    Parameters
    ----------
    path : str or path
        A file from this release or an earlier one.

    Returns
    -------
    object
        It gives the same results, and can go on updating. Tensors come back on the CPU.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, foreign, or from a newer release.

    Examples
    --------
    >>> import tempfile, covgeo
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     covgeo.save(covgeo.covariance.Moments().update([[1], [3]]), f"{folder}/moments")
    ...     covgeo.load(f"{folder}/moments").update([[8]]).mean
    array([4.])
    """
    with Path(path).open("rb") as file:  # also raises the usual errors for a missing file
        start = file.read(9)
    try:
        with safe_open(path, "numpy") as saved:
            metadata = saved.metadata() or {}
            _check_format(metadata.get("covgeo_format", ""), path)
            arrays = {name: saved.get_tensor(name) for name in saved.keys()}  # noqa: SIM118
    except SafetensorError as error:
        if len(start) == 9 and not start.endswith(b"{"):
            raise _foreign(path) from None
        raise _damaged(path, error) from None
    if metadata.get("crc32") != _checksum(metadata.get("object", ""), arrays):
        raise _damaged(path, "its checksum differs")
    try:
        return decode(json.loads(metadata["object"]), arrays)
    except UnknownKindError as error:
        raise _newer(path, f"it holds a {error}") from None
    except (KeyError, TypeError) as error:
        raise _newer(path, f"its state is unfamiliar: {error}") from error


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(description.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return f"{crc:08x}"


def _check_format(version: str, path: object) -> None:
    if not version.isdecimal():
        raise _foreign(path)
    if int(version) > _FORMAT:
        raise _newer(path, f"it has format {version}, and this one reads format {_FORMAT}")
    if int(version) < 1:
        raise _damaged(path, "there is no format 0")


def _foreign(path: object) -> ValueError:
    return ValueError(f"{path} was not written by covgeo.save.")


def _damaged(path: object, sign: object) -> ValueError:
    return ValueError(f"{path} is truncated or damaged ({sign}). Copy or save it again.")


def _newer(path: object, sign: str) -> ValueError:
    return ValueError(f"{path} was written by a newer covgeo ({sign}). Upgrade covgeo to read it.")
