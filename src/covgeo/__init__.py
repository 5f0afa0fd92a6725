"""Covariance geometry: from raw samples to decisions, fast and never silently wrong."""

from covgeo._errors import NotPositiveDefiniteError
from covgeo._lazy import lazy_names as _lazy_names

__version__ = "0.1.0"
__all__ = ["NotPositiveDefiniteError", "load", "save", "set_num_threads"]

_SUBPACKAGES = "covariance dask estimators grassmann mahalanobis nn plot spd vision"

__getattr__, __dir__ = _lazy_names(
    __name__,
    {
        "NotPositiveDefiniteError": "._errors",
        "load": "._files.models",
        "save": "._files.models",
        "set_num_threads": "._kernels.pool",
    }
    | {name: f".{name}" for name in _SUBPACKAGES.split()},
)
