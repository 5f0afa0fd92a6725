"""What a job noticed and what it did about it, as data.

The terminal, `--json`, `--check` and Python's warnings all read the same findings.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Self

from covgeo._errors import warn


@dataclass(frozen=True)
class Finding:
    """One thing that the user should know. `message` says what was seen, and what was done."""

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()  # the first few, counted from 1
    count: int = 0  # of all the rows concerned

    def placed(self, place: Callable[[int], tuple[int, str]] | None = None) -> Self:
        """Name the rows where the message has "{rows}".

        An estimator knows only their order. `place` gives a row's number and name for the user.
        """
        if "{rows}" not in self.message:
            return self
        rows, names = zip(*map(place or _counted, self.rows), strict=True)
        words = ", ".join(names) + " and more" * (self.count > len(rows))
        words += " (counted from 1)" * (place is None)
        return replace(self, rows=rows, message=self.message.replace("{rows}", words, 1))


def _counted(row: int) -> tuple[int, str]:
    return row, f"row {row:,}"


_listener: ContextVar[Callable[[Finding], None] | None] = ContextVar("listener", default=None)


def note(finding: Finding) -> None:
    """Tell whoever is `listening`. If nobody is, it becomes a Python warning."""
    if listener := _listener.get():
        listener(finding)
    else:
        warn(finding.placed().message)


@contextmanager
def listening(listener: Callable[[Finding], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
