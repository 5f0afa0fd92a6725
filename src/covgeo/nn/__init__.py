"""PyTorch layers on SPD matrices `(..., n, n)`.

Every layer computes in float64, out of the reach of autocast, and returns the dtype of its input,
or float32 for half-precision input, which is too coarse to hold a covariance. In a network
that is cast to half precision, `LogEig` and `LogCholesky` return that, for the layers after them.
"""

from covgeo._errors import needs_extra as _needs_extra

with _needs_extra("torch", "covgeo.nn"):
    from covgeo.nn._charts import LogCholesky, LogEig
    from covgeo.nn._layers import BiMap, CovariancePooling, ReEig
    from covgeo.nn._normalization import SPDBatchNorm
    from covgeo.nn._parameter import SPDParameter

__all__ = [
    "BiMap",
    "CovariancePooling",
    "LogCholesky",
    "LogEig",
    "ReEig",
    "SPDBatchNorm",
    "SPDParameter",
]
