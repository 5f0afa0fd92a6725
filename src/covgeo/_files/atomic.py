"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from covgeo._files.streams import STANDARD, named_failures


def identity(path: Path) -> object:
    """What two names of one file share, be they links or differ only in letter case."""
    if path == STANDARD or not path.exists():
        return path.resolve()
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse, before the work, a file that cannot be written or that another program holds."""
    if Path(path) == STANDARD:
        return
    _new_draft(path).unlink()
    try:
        with suppress(FileNotFoundError), Path(path).open("r+b") as file:
            lock(file, path)
    except PermissionError:  # as Windows says of a file that Excel has open
        raise PermissionError(f"Cannot write {path}: it is open in another program.") from None


def lock(file: IO[bytes], path: str | os.PathLike[str]) -> None:
    """Be the only writer of a file until it is closed, or this process ends in any way."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(2**40)  # far beyond the end, since a locked byte cannot even be read
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise OSError(f"Cannot write {path}: another run is writing it.") from None
    except OSError:  # some network disks have no locks
        pass


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty draft with the same suffix, which replaces `path` if the block succeeds.

    The draft of `-` is then copied to standard output.
    """
    if Path(path) == STANDARD:
        with tempfile.TemporaryDirectory() as folder:
            (draft := Path(folder, "output")).touch()
            with named_failures(draft):
                yield draft
            with draft.open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    target, draft = Path(path).resolve(), _new_draft(path)
    try:
        with named_failures(path, draft):
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _new_draft(path: str | os.PathLike[str]) -> Path:
    """An empty file beside `path`, which nobody can read who cannot read that."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{target.suffix}")
    try:
        draft.touch(target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from None
    return draft
