"""Iterations that need only sums over the data, and so run the same in memory and on a cluster."""

from typing import Protocol

from covgeo._errors import warn
from covgeo._linalg.arrays import Array
from covgeo._linalg.factor import Points

TOLERANCE = 1e-9  # of a mean's residual, which has no units


class Averaging(Protocol):
    """One state of the search for a mean. States are never changed, only succeeded."""

    @property
    def mean(self) -> Array:
        """The best matrix so far."""

    @property
    def residual(self) -> float: ...

    @property
    def done(self) -> bool: ...

    def gather(self, X: Points, weights: Array) -> Array:
        """A vector of sums over some of the points. Those of disjoint sets add up."""

    def advance(self, sums: Array) -> "Averaging":
        """The next state, given the sums over all points, whose weights add up to 1."""


def converge(state: Averaging, X: Points, weights: Array, most_passes: int) -> Array:
    for _ in range(most_passes):
        state = state.advance(state.gather(X, weights))
        if state.done:
            return state.mean
    warn(
        f"The mean stopped short after {most_passes} passes: its residual is {state.residual:.1e}."
    )
    return state.mean
