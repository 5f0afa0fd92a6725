"""The output of a live run, which has one writer and survives a restart.

Beside the output of a followed log lies a checkpoint: how far the log was judged, how long the
output was then, and the state of the judge. A restart drops what was written after the checkpoint
and judges those rows again, so no verdict is lost or repeated, however the last run ended.
"""

import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import safetensors.numpy

from covgeo._files.atomic import lock, replacing
from covgeo._files.logs import Log, Mark, Position
from covgeo._files.results import csv_lines
from covgeo._files.streams import STANDARD, named_failures
from covgeo._files.tables import Block
from covgeo._findings import Finding, note

_VERSION = 1  # of the checkpoint


class Journal:
    """Writes each block at once. An old file is left as it is until there is a first one.

    `state` is what the last run saved, if that had the same `model`.
    """

    def __init__(self, output: Path | None, *, follow: bool, model: str = "") -> None:
        self._output, self._follows, self._model = output, follow, model
        self.state: dict[str, Any] | None = None
        self._saved: dict[str, Any] = {}
        self._file: BinaryIO | None = None
        self._checkpoint: Path | None = None
        self._has_begun = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._output == STANDARD:
            self._file = sys.stdout.buffer
        elif output := self._output:
            with ExitStack() as stack, named_failures(output):
                is_new = not output.exists()
                self._file = stack.enter_context(output.open("a+b", buffering=0))
                lock(self._file, output)
                if self._follows:
                    self._checkpoint = output.with_name(f".{output.name}.checkpoint")
                    self._load(self._checkpoint, self._file)
                self._is_new, self._stack = is_new, stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self._output not in (None, STANDARD) and self._is_new and not self._has_begun:
            self._output.unlink(missing_ok=True)

    def _load(self, path: Path, output: BinaryIO) -> None:
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            saved = json.loads(arrays.pop("").tobytes())
            if saved["version"] != _VERSION:
                raise OSError(
                    f"{path} is from a newer covgeo. Upgrade, or remove it to start anew."
                )
            if Mark(*saved["output"]).is_in(output):  # or else it was since removed or replaced
                self._saved = saved
                self.state = saved["state"] | arrays if saved["model"] == self._model else None
        except FileNotFoundError:
            pass
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is damaged. Remove it, to start anew.") from None

    def log(self, path: Path) -> Log:
        """The bytes to be judged."""
        if not self._saved:
            return Log(path, self._follows)
        mark, *rest = self._saved["position"]
        resume = Position(Mark(*mark), *rest)
        note(Finding("restart", f"Going on after row {resume.rows:,}, where the last run stopped."))
        return Log(path, self._follows, resume)

    def write(
        self,
        header: Sequence[str],
        columns: Sequence[Any],
        block: Block,
        state: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        """Append the results `columns` of a block. `state` gives arrays and JSON, by name."""
        if not (file := self._file):
            return
        lines = csv_lines(columns)
        with named_failures(self._output):
            if not self._has_begun:
                lines = self._begin(file, header) + lines
            while lines:  # a raw file may take only a part
                lines = lines[file.write(lines) :]
            file.flush()
            if self._checkpoint and block.position:
                os.fsync(file.fileno())
                self._save(self._checkpoint, header, Mark.at(file, file.tell()), block, state())

    def _begin(self, file: BinaryIO, header: Sequence[str]) -> bytes:
        """Make the file ready for the first block, and give the header if it needs one."""
        names = csv_lines([[name] for name in header])
        if self._saved.get("header") == list(header):
            file.truncate(self._saved["output"][0])
            names = b""
        elif self._output and self._output != STANDARD:
            if self._checkpoint and Mark.at(file, 4) == Mark(4, zlib.crc32(names[:4])):
                self._set_aside(self._output)
            file.truncate(0)
        self._has_begun = True
        return names

    def _set_aside(self, output: Path) -> None:
        """Keep verdicts that cannot be continued: of other columns, or without a checkpoint."""
        names = (output.with_stem(f"{output.stem}.{number}") for number in count(1))
        with replacing(aside := next(p for p in names if not p.exists())) as draft:
            shutil.copyfile(output, draft)
        message = f"The verdicts in {output} cannot be continued. They are now in {aside}."
        note(Finding("restart", message))

    def _save(
        self, path: Path, header: Sequence[str], end: Mark, block: Block, state: Mapping[str, Any]
    ) -> None:
        arrays = {k: np.array(v, order="C") for k, v in state.items() if isinstance(v, np.ndarray)}
        saved = {
            "version": _VERSION,
            "header": header,
            "model": self._model,
            "output": end,
            "position": block.position,
            "state": {name: value for name, value in state.items() if name not in arrays},
        }
        text = json.dumps(saved, default=lambda value: value.tolist())
        with replacing(path) as draft:
            draft.write_bytes(
                safetensors.numpy.save({**arrays, "": np.frombuffer(text.encode(), "u1")})
            )
