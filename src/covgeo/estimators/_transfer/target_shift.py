"""Moving a target onto its source without mistaking other class proportions for a shift."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.metrics.pairwise import euclidean_distances

from covgeo._errors import stopped_short

SAMPLE = 1024  # rows that stand for a whole set in a kernel matrix
_STEPS = 10


class _Estimate(NamedTuple):
    mismatch: float
    proportions: np.ndarray
    scale: float
    shift: np.ndarray


def similarity(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """exp(-|x - y|), for rows in units of their typical distance.

    Its cusp lets one width serve both fine and coarse structure, which a Gaussian's does not.
    """
    distances = euclidean_distances(X, Y)
    return np.exp(np.negative(distances, out=distances), out=distances)


def spread_over_classes(codes: np.ndarray, count: int) -> np.ndarray:
    """The positions of about `count` evenly spaced rows, with every class among them."""
    stride = max(len(codes) / count, 1.0)
    members = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    return np.concatenate([rows[np.arange(0, len(rows), stride).astype(int)] for rows in members])


def fit_shift(
    source: np.ndarray, codes: np.ndarray, target: np.ndarray
) -> tuple[float, np.ndarray]:
    """A scale and a shift that make `target * scale + shift` a mixture of the source's classes.

    Plain centring would drag a target with other class proportions off its classes. So the
    proportions are estimated too, by matching kernel means (Zhang et al. 2013), in turn with the
    move that matches that mixture's mean and variance. A move that gains no more than sampling
    noise is not made.
    """
    kept = spread_over_classes(codes, SAMPLE)
    known, sample = source[kept], target[:: -(-len(target) // SAMPLE)]
    averages = np.eye(codes.max() + 1)[codes[kept]] / np.bincount(codes[kept])
    among_source = similarity(known, known)
    values, vectors = np.linalg.eigh(averages.T @ among_source @ averages)
    # Coordinates of the classes' kernel means. Classes that coincide span no direction.
    distinct = values > 1e-12 * values[-1]
    roots, vectors = np.sqrt(values[distinct]), vectors[:, distinct]
    class_means = (vectors * roots).T

    def judge(scale: float, shift: np.ndarray) -> _Estimate:
        moved = sample * scale + shift
        inside = similarity(moved, known).mean(axis=0) @ averages @ vectors / roots
        proportions = _nearest_mixture(class_means, inside)
        mixture = class_means @ proportions
        mismatch = similarity(moved, moved).mean() - 2 * mixture @ inside + mixture @ mixture
        return _Estimate(mismatch, proportions, scale, shift)

    centre, variance = target.mean(axis=0), target.var(axis=0).sum()
    sizes = np.bincount(codes)

    def toward(proportions: np.ndarray) -> _Estimate:
        weights = (proportions / sizes)[codes]
        goal = weights @ source
        scale = float(np.sqrt(weights @ np.square(source - goal).sum(axis=1) / variance))
        return judge(scale, goal - centre * scale)

    unmoved = judge(1.0, np.zeros_like(centre))
    if (target == target[0]).all():
        return unmoved.scale, unmoved.shift
    # The mismatch that two samples of these sizes from one distribution are expected to have.
    noise = (1 - among_source.mean()) * (1 / len(sample) + 1 / len(known))
    best = min(toward(sizes / len(codes)), toward(unmoved.proportions), key=lambda move: move[0])
    for _ in range(_STEPS):
        if (move := toward(best.proportions)).mismatch >= best.mismatch:
            break
        gain, best = best.mismatch - move.mismatch, move
    else:
        if gain > noise:
            stopped_short(
                f"The shift of the target stopped short: step {_STEPS} still gained {gain:.1e}."
            )
    chosen = best if best.mismatch < unmoved.mismatch - noise else unmoved
    return chosen.scale, chosen.shift


def _nearest_mixture(corners: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The convex weights of the columns `corners` that come nearest to `point`.

    Non-negative least squares gives them exactly, up to a factor (Lawson and Hanson 1974).
    """
    system = np.vstack([corners - point[:, None], np.ones(corners.shape[1])])
    weights, _ = nnls(system, np.eye(len(system))[-1])
    return weights / weights.sum()
