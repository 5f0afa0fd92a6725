"""From a classifier's held-out evidence to probabilities, and to an honest score."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from covgeo.estimators._softmax import fit_softmax

_BIAS_PENALTY = 10.0  # a class's bias takes some fifty trials to move halfway
_MUTED = 1e-3


@dataclass
class Calibration:
    """The logits are `gain × evidence + bias + log(priors)`."""

    gain: float
    bias: np.ndarray
    priors: np.ndarray

    @classmethod
    def fit(cls, evidence: np.ndarray, codes: np.ndarray, priors: np.ndarray) -> Self:
        classes, eye = len(priors), np.eye(len(priors))
        centred = evidence - evidence.mean(axis=1, keepdims=True)
        scale = centred.std() or 1.0
        features = np.dstack([centred / scale, np.broadcast_to(eye, (len(codes), *eye.shape))])
        # Platt's soft targets: a run without a mistake does not prove that there will be none.
        counts = np.bincount(codes)[codes, None]
        targets = (counts * eye[codes] + 1) / (counts + classes)
        penalty = np.r_[1e-6, np.full(classes, _BIAS_PENALTY)]
        gain, *bias = fit_softmax(features, targets, penalty, np.log(priors))
        if gain < _MUTED:  # a classifier that did worse than chance is not to be reversed
            return cls(_MUTED / scale, np.zeros(classes), priors)
        return cls(gain / scale, np.array(bias), priors)

    def likelihoods(self, evidence: np.ndarray) -> np.ndarray:
        """Logarithms. To choose the greatest is to aim at balanced accuracy."""
        return self.gain * evidence + self.bias

    def probabilities(self, likelihoods: np.ndarray) -> np.ndarray:
        return softmax(likelihoods + np.log(self.priors), axis=1)


def held_out_scores(
    evidence: list[np.ndarray], codes: list[np.ndarray], priors: np.ndarray
) -> dict[str, Any]:
    """The scores of the folds, each decided with the calibration of the others."""
    fold = np.repeat(np.arange(len(codes)), list(map(len, codes)))
    held, truth = np.concatenate(evidence), np.concatenate(codes)
    likelihoods = held.copy()
    for own in fold == np.unique(fold)[:, None]:
        if not own.all():
            calibration = Calibration.fit(held[~own], truth[~own], priors)
            likelihoods[own] = calibration.likelihoods(held[own])
    right, counts = likelihoods.argmax(axis=1) == truth, np.bincount(truth)
    recalls = np.bincount(truth, right)[counts > 0] / counts[counts > 0]
    two = len(priors) == len(recalls) == 2
    return {
        "trials": len(truth),
        "folds": len(codes),
        "correct": int(right.sum()),
        "balanced_accuracy": float(recalls.mean()),
        "chance": 1 / len(priors),
        "auc": float(roc_auc_score(truth, held[:, 1] - held[:, 0])) if two else None,
    }
