"""Seeded matrices, and their exact functions from mpmath."""

import mpmath
import numpy as np

A = np.array([[2.0, 0.5, 0.2], [0.5, 1.8, 0.3], [0.2, 0.3, 1.2]])
B = np.array([[2.5, 0.4, 0.1], [0.4, 2.0, 0.6], [0.1, 0.6, 1.5]])
C = np.array([[3.0, 0.8, 0.4], [0.8, 2.2, 0.5], [0.4, 0.5, 1.8]])


def wishart(rng, count, n, samples=None):
    samples = samples or 3 * n + 2
    signals = rng.standard_normal((count, n, samples))
    return signals @ signals.mT / samples


def symmetric(rng, *shape):
    entries = rng.standard_normal((*shape, shape[-1]))
    return (entries + entries.mT) / 2


def with_spectrum(rng, values):
    """Matrices with the eigenvalues `(..., n)`, in random bases."""
    values = np.asarray(values, float)
    bases = np.linalg.qr(rng.standard_normal((*values.shape, values.shape[-1]))).Q
    matrices = bases * values[..., None, :] @ bases.mT
    return (matrices + matrices.mT) / 2


def in_units(matrices, variances):
    deviations = np.sqrt(variances)
    return matrices * (deviations[..., :, None] * deviations[..., None, :])


def classes(rng, count=60, n=4, kinds=3):
    """Matrices of classes that each have one louder channel, and their labels."""
    labels = np.arange(count) % kinds
    return in_units(wishart(rng, count, n, 40), 1 + 3 * np.eye(n)[labels]), labels


def scaled_error(found, expected):
    """The largest error of an entry, against the standard deviations of its row and column."""
    return np.abs(in_units(found - expected, 1 / expected.diagonal(0, -2, -1))).max()


def _apply(function, matrix):
    values, vectors = mpmath.eigsy((matrix + matrix.T) / 2)
    return vectors * mpmath.diag([function(value) for value in values]) * vectors.T


@mpmath.workdps(120)
def exact(function, P):
    return np.array(_apply(function, mpmath.matrix(P.tolist())).tolist(), float)


@mpmath.workdps(120)
def exact_airm(P, Q, t=0.5):
    """The distance, and the point at time t."""
    root = mpmath.cholesky(mpmath.matrix(P.tolist()), tol=0)
    whitened = root**-1 * mpmath.matrix(Q.tolist()) * root.T**-1
    point = root * _apply(lambda x: x**t, whitened) * root.T
    return float(mpmath.mnorm(_apply(mpmath.log, whitened), "f")), np.array(point.tolist(), float)
