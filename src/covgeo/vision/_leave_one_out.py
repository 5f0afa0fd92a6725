"""How far a good image lies from PaDiM's Gaussians without it, found without fitting again."""

from collections.abc import Iterator, Sequence

import numpy as np

from covgeo._runtime.pool import spans
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis
from covgeo.vision._sample import Group


def from_each_position(
    moments: Moments, ridge: float, features: Sequence[np.ndarray], groups: Sequence[Group]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each image and its distances `(height, width)` when the Gaussians lose its group's k rows.

    With their deviations D from the mean, the scatter S loses DᵀAD, where A = I + 11ᵀ / (n - k).
    Put ν = n - k - 1, Q = D (S/ν + εI)⁻¹ Dᵀ, and a the first column of A. By Woodbury's identity,

        d² = aᵀ (I - QA/ν)⁻¹ Q a,

    which for k = 1 is (n / (n - 1))² Q / (1 - Qn / ((n - 1)(n - 2))).
    """
    n = moments.count
    for k in sorted(set(map(len, groups))):
        metric = Mahalanobis.from_moments(moments, ridge, ddof=k + 1)
        identity = np.eye(k)
        A = identity + 1 / (n - k)
        members = [image for group in groups if len(group) == k for image in group]
        for span in spans(len(members), max(24 // k, 1) * k):
            white = metric.whiten(np.stack([features[image] for image in members[span]]))
            white = np.moveaxis(white.reshape(-1, k, *white.shape[1:]), 1, -2)
            QA = white @ white.mT @ A
            squares = np.linalg.solve(identity - QA / (n - k - 1), QA[..., :1])[..., 0] @ A[0]
            distances = np.sqrt(squares.clip(min=0))  # one at the others' mean rounds about 0
            yield from zip(members[span][::k], distances, strict=True)
        del metric  # before the next is built


def from_pooled(
    moments: Moments, ridge: float, features: Sequence[np.ndarray], groups: Sequence[Group]
) -> Iterator[tuple[int, np.ndarray]]:
    """The same when one Gaussian loses all of a group's rows: undo their merge and factor again."""
    mean, scatter = moments.mean, moments.covariance(ddof=0) * moments.count
    for group in groups:
        rows = np.reshape([features[image] for image in group], (-1, len(mean))) - mean
        left = moments.count - len(rows)
        shift = -rows.sum(axis=0) / left
        covariance = (scatter - rows.T @ rows - left * np.outer(shift, shift)) / (left - 1)
        metric = Mahalanobis(mean + shift, covariance + ridge * np.eye(len(mean)))
        yield group[0], metric.distance(features[group[0]])
