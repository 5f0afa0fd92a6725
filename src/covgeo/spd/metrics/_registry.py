"""The one table of metrics, which functions, estimators, commands and the law tests all read."""

from covgeo.spd.metrics._airm import AffineInvariant
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._bures_wasserstein import BuresWasserstein
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._euclidean import Euclidean
from covgeo.spd.metrics._jeffreys import Jeffreys
from covgeo.spd.metrics._kullback_leibler import KullbackLeibler
from covgeo.spd.metrics._log_cholesky import LogCholesky
from covgeo.spd.metrics._log_euclidean import LogEuclidean
from covgeo.spd.metrics._logm_cholesky import LogmCholesky
from covgeo.spd.metrics._stein import Stein

METRICS: dict[str, Metric] = {
    "airm": AffineInvariant(),
    "log_euclidean": LogEuclidean(),
    "log_cholesky": LogCholesky(),
    "logm_cholesky": LogmCholesky(),
    "bures_wasserstein": BuresWasserstein(),
    "euclidean": Euclidean(),
}
DIVERGENCES: dict[str, Divergence] = {
    "stein": Stein(),
    "jeffreys": Jeffreys(),
    "kullback_leibler": KullbackLeibler(),
}
_BUILT_IN: dict[str, Divergence] = {**METRICS, **DIVERGENCES}
_NAMES = {word: name for name, metric in _BUILT_IN.items() for word in (name, *metric._aliases)}


def name_of(spelling: str) -> str:
    """covgeo's own name for a built-in metric or divergence."""
    if isinstance(spelling, str) and (name := _NAMES.get(spelling.lower().replace("-", "_"))):
        return name
    raise ValueError(
        f"Unknown metric {spelling!r}. Use {', '.join(_BUILT_IN)}, or a Metric instance."
    )


def is_built_in(metric: Divergence) -> bool:
    return type(metric) in map(type, _BUILT_IN.values())


def resolve(metric: str | Divergence) -> Divergence:
    return metric if isinstance(metric, Divergence) else _BUILT_IN[name_of(metric)]


def riemannian(metric: str | Divergence, need: str) -> Metric:
    """As `resolve`, for work that a distance alone cannot do."""
    if isinstance(found := resolve(metric), Metric):
        return found
    raise ValueError(
        f"{metric!r} is a divergence, which has no {need}. Use a metric such as 'airm'."
    )
