"""The bytes of a table that is still being written: a pipe, or a log that grows and is rotated."""

import glob
import math
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from covgeo._files.streams import STANDARD, binary_suffix, is_pipe
from covgeo._findings import Finding, note

_CHUNK = 2**18  # bytes
_PAUSE = 0.05  # seconds between looks at a file that has not grown
_TAIL = 4096  # bytes by which a file is known again


class Mark(NamedTuple):
    """A place in a file, known by the bytes before it. Names and inodes change in a rotation."""

    offset: int = 0
    checksum: int = 0

    @classmethod
    def at(cls, file: BinaryIO, offset: int) -> "Mark":
        start = file.seek(max(0, offset - _TAIL))
        tail = file.read(offset - start)
        return cls(start + len(tail), zlib.crc32(tail))

    def is_in(self, file: BinaryIO) -> bool:
        return Mark.at(file, self.offset) == self


class Origin(NamedTuple):
    """Where in a followed log some bytes are from."""

    file: int  # it goes up at each rotation
    mark: Mark
    lines_done: float = 0  # of this file, by an earlier run


class Chunk(NamedTuple):
    data: bytes  # none at the end of a file
    origin: Origin | None = None


class Position(NamedTuple):
    """How far a followed log has been judged."""

    mark: Mark  # in the present file
    line: int  # of that file
    rows: int  # of all files
    head: str  # the first lines of the first file, as Latin-1 spells their bytes


def is_live(path: Path) -> bool:
    """Whether rows can be taken from `path` as they arrive. For `-`, it waits for a byte."""
    if path != STANDARD:
        return path.is_fifo()
    stream: Any = sys.stdin.buffer
    return is_pipe(stream) and not binary_suffix(stream.peek(1))


class Log:
    """Gives bytes as soon as there are any. If it `follows`, the end of the file is only a pause.

    To `resume`, it gives the saved head and the present file again, so that the parser knows the
    columns as it did, and says which of their lines are done.
    """

    def __init__(self, path: Path, follows: bool = False, resume: Position | None = None) -> None:
        self._path, self._resume = path, resume
        self.head = ""  # the reader sets it, for `Position`
        self.follows = follows and path != STANDARD and not path.is_fifo()
        self.resumes, self.rows_done = resume is not None, resume.rows if resume else 0

    def __iter__(self) -> Iterator[Chunk]:
        if self.follows:
            yield from self._followed()
            return
        file: Any
        with (
            nullcontext(sys.stdin.buffer)
            if self._path == STANDARD
            else self._path.open("rb") as file
        ):
            yield from map(Chunk, iter(lambda: file.read1(_CHUNK), b""))
        yield Chunk(b"")

    def _followed(self) -> Iterator[Chunk]:
        self._origin, self._offset = Origin(1, Mark()), 0
        if resume := self._resume:
            skipped = Origin(0, resume.mark, math.inf)
            yield from (Chunk(resume.head.encode("latin-1"), skipped), Chunk(b"", skipped))
            self._origin = Origin(1, resume.mark, resume.line)
        with ExitStack() as held:
            file = None
            while True:
                present = None
                with suppress(FileNotFoundError):  # between the two steps of a rotation
                    present = self._path.open("rb", buffering=0)
                if present and self._origin.mark.is_in(present):
                    held.close()
                    yield from self._rest_of(file := held.enter_context(present))
                else:
                    # A logger may go on writing to the renamed file, until the new one has begun.
                    with present or nullcontext():
                        has_begun = bool(present and os.fstat(present.fileno()).st_size)
                    if file and not file.closed and self._origin.mark.is_in(file):
                        yield from self._rest_of(file)
                    elif has_begun:
                        yield from self._rotated()
                    if has_begun:
                        yield self._end()
                        continue
                if os.name == "nt":  # where an open file cannot be renamed
                    held.close()
                time.sleep(_PAUSE)

    def _rotated(self) -> Iterator[Chunk]:
        """The rest of our file under its new name, and any files that were rotated after it."""
        named = self._path.parent.glob(glob.escape(self._path.stem) + "*")
        others = [path for path in named if path.is_file() and path != self._path]
        others.sort(key=lambda path: path.stat().st_mtime_ns)
        if ours := [path for path in others if self._is_ours(path)]:
            series = re.sub(r"\d+", "", ours[-1].name)
            for path in others[others.index(ours[-1]) :]:
                if re.sub(r"\d+", "", path.name) == series:
                    yield from [self._end()] if path != ours[-1] else []
                    with path.open("rb", buffering=0) as file:
                        yield from self._rest_of(file)
        elif self._resume and self._origin.file == 1:
            message = (
                f"{self._path} was replaced, and the file that the last run was reading is not in "
                "its folder. Any rows that were added to that file since then have not been judged."
            )
            note(Finding("lost", message))

    def _is_ours(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return self._origin.mark.is_in(file)
        return False

    def _rest_of(self, file: BinaryIO) -> Iterator[Chunk]:
        while self._origin.mark.is_in(file):  # it may be cut short at any moment
            file.seek(self._offset)
            if not (data := file.read(_CHUNK)):
                return
            if self._offset == 0 and binary_suffix(data):
                raise ValueError("only text can be followed as it grows.")
            self._offset += len(data)
            mark = max(self._origin.mark, Mark.at(file, self._offset))
            self._origin = self._origin._replace(mark=mark)
            yield Chunk(data, self._origin)

    def _end(self) -> Chunk:
        end, self._offset = Chunk(b"", self._origin), 0
        self._origin = Origin(self._origin.file + 1, Mark())
        return end
