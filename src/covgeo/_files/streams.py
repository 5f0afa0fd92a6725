"""Standard input and output, for which `-` stands, and other pipes."""

import atexit
import errno
import io
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

STANDARD = Path("-")

_SIGNATURES = {
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK\x03\x04.{26,100}\.npy",
    ".xlsx": rb"PK\x03\x04",
    ".parquet": rb"PAR1[\x00-\x08\x15]",
    ".mat": rb"MATLAB \d\.\d MAT-file",
}


@contextmanager
def named_failures(path: object, draft: object = None) -> Iterator[None]:
    """Name the file when a disk is full, which the system does not. A `draft` stands for it."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not is_full or not (error.strerror or f"write {draft}:" in str(error)):
            raise
        named = OSError(f"Cannot write {path}: {os.strerror(error.errno or 0)}.")
        named.errno = error.errno
        raise named from None


def binary_suffix(start: bytes) -> str | None:
    """The format of a file by its first bytes, or None for text."""
    return next(
        (s for s, signature in _SIGNATURES.items() if re.match(signature, start, re.S)), None
    )


def on_disk(path: Path) -> Path:
    """`path`, or for `-` or another pipe a copy that can be read twice and lasts until exit.

    A pipe has no name to tell its format by, so the copy gets the suffix of its first bytes.
    """
    if path != STANDARD and not path.is_fifo():
        return path
    folder = tempfile.mkdtemp(prefix="covgeo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with nullcontext(sys.stdin.buffer) if path == STANDARD else path.open("rb") as pipe:
        start = pipe.read(256)
        copy = Path(folder, "input" + (binary_suffix(start) or ".csv"))
        with named_failures(copy), copy.open("wb") as file:
            file.write(start)
            shutil.copyfileobj(pipe, file)
    return copy


def is_pipe(stream: IO[bytes]) -> bool:
    """Whether a stream is anything but a regular file. On Windows a pipe calls itself seekable."""
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except io.UnsupportedOperation:  # it is in memory
        return False


def is_piped() -> bool:
    """Whether standard input was redirected from a pipe or a file, however slow or empty."""
    if (stream := getattr(sys.stdin, "buffer", None)) is None:
        return False
    try:
        return not stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)  # a terminal, or /dev/null
    except io.UnsupportedOperation:
        return isinstance(stream, io.BytesIO) and bool(stream.getvalue())
