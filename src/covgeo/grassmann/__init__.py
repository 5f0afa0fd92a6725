"""The geometry of subspaces, and of the shift between two domains.

A subspace is given by a basis `(D, d)`: any d independent columns that span it. Stacks
`(..., D, d)` broadcast as in NumPy. The geometry costs O(D d²), and forms no D×D matrix.
"""

from covgeo.grassmann._domains import rank_of_domain, subspace_disagreement
from covgeo.grassmann._geometry import (
    distance,
    exp_map,
    flow_factor,
    geodesic,
    log_map,
    principal_angles,
)
from covgeo.grassmann._mean import mean

__all__ = [
    "distance",
    "exp_map",
    "flow_factor",
    "geodesic",
    "log_map",
    "mean",
    "principal_angles",
    "rank_of_domain",
    "subspace_disagreement",
]
