"""The errors and warnings that covgeo raises, and the wording that they share."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_spellings: ContextVar[Mapping[str, str] | None] = ContextVar("spellings", default=None)


class NotPositiveDefiniteError(ValueError):
    """Some matrices are not symmetric positive definite.

    Parameters
    ----------
    message : str
        Which matrices, why, and what to do.
    indices : sequence
        Kept as the list `indices`: integers for a stack ``(N, n, n)``, tuples for more batch axes,
        and ``[0]`` for a single matrix.

    Examples
    --------
    >>> from covgeo import NotPositiveDefiniteError, spd
    >>> try:
    ...     spd.logm([[[1.0]], [[-1.0]]])
    ... except NotPositiveDefiniteError as error:
    ...     print(error.indices)
    [1]
    """

    def __init__(self, message: str, indices: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.indices = list(indices)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside covgeo and its decorators, however deep the call."""
    frame, level, inside = sys._getframe(), 1, ("covgeo.", "numpy.", "contextlib")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def stopped_short(message: str) -> None:
    """Warn that an iteration did not converge, with the class that scikit-learn's solvers use."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and seldom needed

    warn(message, ConvergenceWarning)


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


def spelled(setting: str, in_python: str) -> str:
    """How advice should write a setting: as in Python, unless the caller has a flag for it."""
    return (_spellings.get() or {}).get(setting, in_python)


@contextmanager
def spelling(**flags: str) -> Iterator[None]:
    """Within the block, advice names these flags, as in `spelling(project="--project")`."""
    token = _spellings.set({**(_spellings.get() or {}), **flags})
    try:
        yield
    finally:
        _spellings.reset(token)


def listing(items: Sequence[str], most: int = 20, separator: str = ", ") -> str:
    """The first items, and how many more there are."""
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" * (len(items) > most))
