"""PyTorch layers on SPD matrices `(..., n, n)`.

Every layer computes in float64, out of the reach of autocast, and returns the dtype of its input,
or float32 for half-precision input, which is too coarse to hold a covariance.
"""

from covgeo._errors import needs_extra as _needs_extra

with _needs_extra("torch", "covgeo.nn"):
    from covgeo.nn._layers import BiMap, CovariancePooling, LogCholesky, LogEig, ReEig
    from covgeo.nn._normalization import SPDBatchNorm, SPDParameter

__all__ = [
    "BiMap",
    "CovariancePooling",
    "LogCholesky",
    "LogEig",
    "ReEig",
    "SPDBatchNorm",
    "SPDParameter",
]
