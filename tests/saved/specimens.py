"""One small fitted object of each kind, and the question that its saved file must answer.

Run this file to write the specimens that are missing. Never rewrite one that has been released:
it stands for the files that users have.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import covgeo

FOLDER = Path(__file__).parent / "format1"

# Only the legacy generator promises the same stream in every version of NumPy.
_random = np.random.RandomState(0)
ROWS = _random.normal(size=(40, 3)) * [1.0, 1e-3, 50.0] + 7.0
LATER_ROWS = _random.normal(size=(5, 3)) * [2.0, 2e-3, 99.0] + 7.0


class Specimen(NamedTuple):
    make: Callable[[], Any]
    ask: Callable[[Any], Any]  # gives an array


SPECIMENS = {
    "moments": Specimen(
        lambda: covgeo.covariance.Moments().update(ROWS),
        lambda moments: np.vstack([moments.update(LATER_ROWS).mean, moments.covariance()]),
    ),
    "mahalanobis": Specimen(
        lambda: covgeo.mahalanobis.Mahalanobis(ROWS.mean(axis=0), np.cov(ROWS.T)),
        lambda gaussian: gaussian.distance(LATER_ROWS),
    ),
    "outlier_detector": Specimen(
        lambda: covgeo.estimators.OutlierDetector().fit(ROWS),
        lambda detector: detector.partial_fit(LATER_ROWS).decision_function(LATER_ROWS),
    ),
    "outlier_detector_robust": Specimen(
        lambda: covgeo.estimators.OutlierDetector(robust=True, random_state=0).fit(ROWS),
        lambda detector: detector.decision_function(LATER_ROWS),
    ),
}


def write_missing():
    FOLDER.mkdir(exist_ok=True)
    for name, (make, ask) in SPECIMENS.items():
        if not (path := FOLDER / f"{name}.safetensors").exists():
            fitted = make()
            covgeo.save(fitted, path)
            np.save(path.with_suffix(".npy"), ask(fitted), allow_pickle=False)
            print("Wrote", path)


if __name__ == "__main__":
    write_missing()
