"""What cannot change once an inspector has seen images, besides its `Framing`."""

import math
import operator
from typing import Any, NamedTuple, Self


class Settings(NamedTuple):
    layers: list[int] | None
    n_features: int | None
    ridge: float
    group_repeats: bool
    keep_far_out: bool
    random_state: int
    precision: str

    @classmethod
    def checked(cls, *values: Any) -> Self:
        """Each in one spelling, so that settings that mean the same are equal."""
        layers, n_features, ridge, group_repeats, keep_far_out, seed, precision = values
        if n_features is not None and operator.index(n_features) < 1:
            raise ValueError(f"n_features must be at least 1, not {n_features}.")
        if not 1e-6 <= ridge < math.inf:  # below that, leaving one image out cancels every digit
            raise ValueError(f"ridge must be finite and at least 1e-6, not {ridge}.")
        if precision not in ("float32", "bfloat16"):
            raise ValueError(f"precision must be 'float32' or 'bfloat16', not {precision!r}.")
        return cls(
            None if layers is None else sorted(set(map(operator.index, layers))),
            n_features,
            ridge,
            bool(group_repeats),
            bool(keep_far_out),
            operator.index(seed),
            precision,
        )
