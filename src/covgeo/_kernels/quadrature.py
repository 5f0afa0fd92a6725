"""The trapezoid rule in u = -log s over the half line, with its endless tail summed in a few nodes.

The integrands of this package are even in u and analytic within π of the real axis, so nodes at
u = h/2, 3h/2, ... err by about exp(-2π²/h). Beyond the spectrum they are nearly linear in s, and
a Gauss rule stands for all the nodes that remain.
"""

import math

import numpy as np


def tail_rule(
    step: float, size: int, power: float = 1, reach: float = 0
) -> tuple[tuple[float, ...], ...]:
    """Nodes and weights with Σ w g(x) ≈ g(1) + g(r) + g(r²) + ..., where r = exp(-step).

    g(x) must be x to this `power`, times a function that is singular only below -1 / reach. The
    rule is exact for fractions whose poles are spread over there, and so needs fewer nodes than one
    for polynomials. This is Golub and Welsch's method: Lanczos on the measure whose mass at each rʲ
    is that power of it, over the denominator.
    """
    angles = (np.arange(2 * size) + 0.5) * math.pi / (4 * size)
    slopes = (1 + reach) ** np.cos(angles) ** 1.7 - 1  # that exponent was found by trial

    def mass(x: np.ndarray) -> np.ndarray:
        return x**power / np.prod(1 + np.outer(x, slopes), axis=1)

    points = math.exp(-step) ** np.arange(round(90 / power))
    masses = mass(points)
    basis = np.sqrt(masses / masses.sum())[:, None]
    for _ in range(size - 1):
        basis = np.linalg.qr(np.column_stack([basis, points * basis[:, -1]])).Q
    nodes, eigenvectors = np.linalg.eigh(basis.T * points @ basis)
    weights = masses.sum() * eigenvectors[0] ** 2 / mass(nodes)
    return tuple(nodes.tolist()), tuple(weights.tolist())
