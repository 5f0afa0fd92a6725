"""What every estimator has in common."""

from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted


class Estimator(BaseEstimator):
    """An estimator that `covgeo.save` can write.

    Its saved state is its parameters, its fitted attributes (`name_`), and the private attributes
    that `_saved` lists. Those names are part of the file format. Any other attribute is a cache,
    which must be rebuilt on demand.
    """

    _saved: ClassVar[tuple[str, ...]] = ()

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        fitted = {
            name: value
            for name, value in vars(self).items()
            if name in self._saved or (name.endswith("_") and not name.startswith("_"))
        }
        return {"parameters": self.get_params(deep=False), "fitted": fitted}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["parameters"])
        for name, value in state["fitted"].items():
            setattr(estimator, name, value)
        return estimator
