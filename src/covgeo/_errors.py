"""The errors and warnings that covgeo raises, and the wording that they share."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class NotPositiveDefiniteError(ValueError):
    """Some matrices are not symmetric positive definite.

    `indices` lists where they are: integers for a stack `(N, n, n)`, tuples for more batch axes,
    and `[0]` for a single matrix.
    """

    def __init__(self, message: str, indices: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.indices = list(indices)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside covgeo and its NumPy decorators, however deep the call."""
    frame, level, inside = sys._getframe(), 1, ("covgeo.", "numpy.")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, which comes with covgeo's {extra!r} extra. "
            f'In a clone of covgeo, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
