"""The trapezoid rule in u = -log s over the half line, with its endless tail summed in a few nodes.

The integrands of this package are even in u and analytic within π of the real axis, so nodes at
u = h/2, 3h/2, ... err by about exp(-2π²/h). Beyond the spectrum they are nearly linear in s, and
a Gauss rule stands for all the nodes that remain.
"""

import math

import numpy as np


def tail_rule(step: float, size: int, power: float = 1) -> tuple[tuple[float, ...], ...]:
    """Nodes and weights with Σ w g(x) ≈ g(1) + g(r) + g(r²) + ..., where r = exp(-step).

    g(x) must be x to this `power`, times a smooth function. This is Golub and Welsch's method:
    Lanczos on the measure whose mass at each rʲ is that power of it.
    """
    points = math.exp(-step) ** np.arange(round(90 / power))
    masses = points**power
    basis = np.sqrt(masses / masses.sum())[:, None]
    for _ in range(size - 1):
        basis = np.linalg.qr(np.column_stack([basis, points * basis[:, -1]])).Q
    nodes, eigenvectors = np.linalg.eigh(basis.T * points @ basis)
    weights = masses.sum() * eigenvectors[0] ** 2 / nodes**power
    return tuple(nodes.tolist()), tuple(weights.tolist())
