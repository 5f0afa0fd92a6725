"""The one table of metrics, which functions, estimators, commands and the law tests all read."""

from importlib import import_module

from covgeo.spd.metrics._base import Metric


def _load(name: str, class_name: str) -> tuple[str, Metric]:
    return name, getattr(import_module(f"covgeo.spd.metrics._{name}"), class_name)()


METRICS = dict(
    [
        _load("airm", "AffineInvariant"),
        _load("log_euclidean", "LogEuclidean"),
        _load("log_cholesky", "LogCholesky"),
        _load("logm_cholesky", "LogmCholesky"),
        _load("bures_wasserstein", "BuresWasserstein"),
        _load("euclidean", "Euclidean"),
    ]
)
_SPELLINGS = {
    spelling: metric for name, metric in METRICS.items() for spelling in (name, *metric._aliases)
}


def resolve(metric: str | Metric) -> Metric:
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, str) and (found := _SPELLINGS.get(metric.lower().replace("-", "_"))):
        return found
    raise ValueError(f"Unknown metric {metric!r}. Use {', '.join(METRICS)}, or a Metric instance.")
