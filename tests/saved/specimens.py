"""One small fitted object of each kind, and the question that its saved file must answer.

Run this file to write the specimens that are missing. Never rewrite one that has been released:
it stands for the files that users have.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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
RUN = _random.normal(size=(300, 3)) + np.sin(np.arange(300) / 3)[:, None] * [1, 2, 0]
SIGNALS = _random.normal(size=(12, 3, 80)) + np.sin(np.arange(80) / 5) * CLASSES[:12, None, None]
SPECTRA = (_waves := EPOCHS[..., :10] + 1j * EPOCHS[..., 10:]) @ _waves.conj().mT
UNITS = np.array([[1e-5], [1e-5], [1e-13]])  # EEG beside MEG
MIXED = EPOCHS * UNITS
DAYS = np.c_[_random.standard_t(4, size=(900, 2)), np.zeros(900)]  # the last column is a flag
TIMES = 300.0 * np.arange(900)
estimators = covgeo.estimators


class Specimen(NamedTuple):
    make: Callable[[], Any]
    ask: Callable[[Any], Any]  # gives an array


def _classifier(X, make, *arguments, **settings):
    return Specimen(
        lambda: make(*arguments, **settings).fit(X, NAMES), lambda model: model.predict_proba(X)
    )


def _verdicts(found):
    return np.column_stack([found.score, found.p_value, found.offset])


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
    "moments_2": Specimen(
        lambda: covgeo.covariance.Moments().update(ROWS, np.full(len(ROWS), 1e-300)),
        lambda moments: moments.update(LATER_ROWS, np.full(5, 1e-300)).covariance(ddof=0),
    ),
    "moments_3": Specimen(
        lambda: covgeo.covariance.Moments(feature_axis=1).update(EPOCHS[..., :2]),
        lambda moments: moments.update(EPOCHS[..., 2:4]).covariance(),
    ),
    "mahalanobis_2": Specimen(
        lambda: covgeo.mahalanobis.Mahalanobis(ROWS[:12], MATRICES),
        lambda gaussians: gaussians.distance(ROWS[None, 12:24]),
    ),
    "mdm_hermitian_median": Specimen(
        lambda: estimators.MDM("bures_wasserstein", center="median").fit(SPECTRA, NAMES),
        lambda model: model.predict_proba(SPECTRA),
    ),
    "outlier_detector_held_out": Specimen(
        lambda: estimators.OutlierDetector(calibration="held_out").fit(RUN),
        lambda detector: detector.decision_function(2 * RUN[:9]),
    ),
    "process_monitor": Specimen(
        lambda: estimators.ProcessMonitor(0.05, smoothing=0.2).fit(RUN),
        lambda monitor: monitor.decision_function(2 * RUN[:30]),
    ),
    "filter_bank": Specimen(
        lambda: estimators.FilterBank([(5, 10), (15, 20)], 80).fit(SIGNALS),
        lambda step: step.transform(SIGNALS[:1]),
    ),
    "delays": Specimen(
        lambda: estimators.Delays(2, lag=3).fit(EPOCHS),
        lambda step: step.transform(EPOCHS[:1]),
    ),
    "erp_covariances": Specimen(
        lambda: estimators.ERPCovariances(["rest"]).fit(SIGNALS, NAMES),
        lambda step: step.transform(SIGNALS[:2]),
    ),
    "xdawn": Specimen(
        lambda: estimators.Xdawn(1).fit(SIGNALS, NAMES),
        lambda step: step.transform(SIGNALS[:1]),
    ),
    "xdawn_covariances": Specimen(
        lambda: estimators.XdawnCovariances(1).fit(SIGNALS, NAMES),
        lambda step: step.transform(SIGNALS[:2]),
    ),
    "shrinkage": Specimen(
        lambda: estimators.Shrinkage(0.3).fit(MATRICES),
        lambda step: step.transform(MATRICES[:2]),
    ),
    "csp": Specimen(
        lambda: estimators.CSP(2).fit(MATRICES, NAMES),
        lambda step: step.transform(MATRICES),
    ),
    "fgmdm": Specimen(
        lambda: estimators.FgMDM().fit(MATRICES, NAMES),
        lambda model: model.transform(MATRICES),
    ),
    "potato": Specimen(
        lambda: estimators.Potato().fit(MATRICES),
        lambda model: model.partial_fit(1.1 * MATRICES).transform(MATRICES),
    ),
    "procrustes": Specimen(
        lambda: estimators.Procrustes().fit(MATRICES, NAMES, 3 * MATRICES[:, ::-1, ::-1], NAMES),
        lambda step: step.transform(MATRICES[:2]),
    ),
    "outlier_detector_2": Specimen(
        lambda: estimators.OutlierDetector().fit(np.where(RUN > 2, np.nan, RUN**3)),
        lambda detector: detector.partial_fit(RUN[:5]).p_values(2 * RUN[:9]),
    ),
    "process_monitor_2": Specimen(
        lambda: estimators.ProcessMonitor().fit(DAYS[:600], times=TIMES[:600]),
        lambda monitor: _verdicts(
            monitor.stream().update(np.add(DAYS[600:], [9, 0, 1]), None, TIMES[600:])
        ),
    ),
    "covariances_2": Specimen(
        lambda: estimators.Covariances("oas").fit(MIXED),
        lambda step: step.transform(MIXED) / UNITS / UNITS.T,
    ),
    "shrinkage_2": Specimen(
        lambda: estimators.Shrinkage().fit(MIXED @ MIXED.mT),
        lambda step: step.transform(MIXED @ MIXED.mT) / UNITS / UNITS.T,
    ),
    "trace_ratio_metric_2": Specimen(
        lambda: estimators.TraceRatioMetric().fit(SOURCE, CLASSES),
        lambda metric: metric.transform(TARGET),
    ),
    "large_margin_metric_2": Specimen(
        lambda: estimators.LargeMarginMetric(n_steps=50).fit(SOURCE, CLASSES),
        lambda metric: metric.transform(TARGET),
    ),
    "procrustes_2": Specimen(
        lambda: estimators.Procrustes().fit(MATRICES, NAMES, 3 * MATRICES[::-1], NAMES),
        lambda step: step.transform(MATRICES[:2]),
    ),
    "mdm_2": _classifier(MATRICES, estimators.MDM),
    "fgmdm_2": _classifier(MATRICES, estimators.FgMDM),
    "ssvep_classifier": _classifier(
        MATRICES, estimators.SSVEPClassifier, ["left", "right", "left"]
    ),
    "decoder": _classifier(SIGNALS, estimators.Decoder, "imagery", sfreq=80, band=(2, 30)),
    "decoder_recentred": _classifier(SIGNALS, estimators.Decoder, "imagery", recenter=True),
    "decoder_p300": _classifier(SIGNALS, estimators.Decoder, "p300"),
    "decoder_ssvep": _classifier(
        SIGNALS, estimators.Decoder, "ssvep", sfreq=80, stimuli={"left": 5, "right": 9}
    ),
    "pipeline": _classifier(
        MATRICES,
        lambda: make_pipeline(estimators.TangentSpace(), StandardScaler(), LogisticRegression()),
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
