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
EPOCHS = _random.normal(size=(12, 3, 20))
MATRICES = EPOCHS @ EPOCHS.mT
NAMES = np.array(["left", "right", "rest"] * 4)
SOURCE, TARGET = _random.normal(size=(2, 30, 5)) + np.eye(5)[np.arange(30) % 3] * [[[4]], [[3]]]
CLASSES = np.arange(30) % 3
estimators = covgeo.estimators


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
        lambda: estimators.OutlierDetector().fit(ROWS),
        lambda detector: detector.partial_fit(LATER_ROWS).decision_function(LATER_ROWS),
    ),
    "outlier_detector_robust": Specimen(
        lambda: estimators.OutlierDetector(robust=True, random_state=0).fit(ROWS),
        lambda detector: detector.decision_function(LATER_ROWS),
    ),
    "covariances": Specimen(
        lambda: estimators.Covariances("oas", project=True).fit(EPOCHS[:, [0, 1, 1]]),
        lambda step: step.transform(EPOCHS[:, [1, 2, 2]]),
    ),
    "mdm": Specimen(
        lambda: estimators.MDM().fit(MATRICES, NAMES),
        lambda model: model.partial_fit(2 * MATRICES, NAMES).transform(MATRICES),
    ),
    "k_neighbors_classifier": Specimen(
        lambda: estimators.KNeighborsClassifier(3, "log_euclidean").fit(MATRICES, NAMES),
        lambda model: model.predict_proba(1.5 * MATRICES),
    ),
    "k_means": Specimen(
        lambda: estimators.KMeans(2, random_state=0).fit(MATRICES),
        lambda model: model.transform(MATRICES),
    ),
    "tangent_space": Specimen(
        lambda: estimators.TangentSpace().fit(MATRICES),
        lambda space: space.transform(MATRICES),
    ),
    "recenter": Specimen(
        lambda: estimators.Recenter().fit(MATRICES, groups=NAMES),
        lambda step: step.transform(MATRICES[:4], NAMES[1:5]),
    ),
    "geodesic_flow_kernel": Specimen(
        lambda: estimators.GeodesicFlowKernel(2).fit(SOURCE, X_target=TARGET),
        lambda flow: flow.transform(TARGET),
    ),
    "sampled_geodesic_flow": Specimen(
        lambda: estimators.SampledGeodesicFlow(2).fit(SOURCE, X_target=TARGET),
        lambda flow: flow.transform(TARGET[:3]),
    ),
    "geodesic_flow_classifier": Specimen(
        lambda: estimators.GeodesicFlowClassifier().fit(SOURCE, CLASSES, X_target=TARGET),
        lambda model: model.predict(TARGET[::-1] + 0.5),
    ),
    "trace_ratio_metric": Specimen(
        lambda: estimators.TraceRatioMetric(2).fit(SOURCE, CLASSES),
        lambda metric: metric.transform(TARGET),
    ),
    "large_margin_metric": Specimen(
        lambda: estimators.LargeMarginMetric(2, random_state=0).fit(SOURCE, CLASSES),
        lambda metric: metric.transform(TARGET),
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
