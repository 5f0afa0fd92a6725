"""From samples to covariance matrices: streams, signals and image regions."""

from covgeo._lazy import lazy_names as _lazy_names

_HOMES = {
    "Moments": "._moments",
    "covariances": "._signals",
    "region_covariances": "._regions",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = _lazy_names(__name__, _HOMES)
