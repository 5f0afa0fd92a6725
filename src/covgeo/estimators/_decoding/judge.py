"""The fitted part of a decoder: from filtered windows to probabilities."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from covgeo.covariance._engine import estimate, oas_amount, rank_remedy, toward_identity
from covgeo.estimators._decoding.familiarity import DOUBTS, Familiarity, roots
from covgeo.estimators._decoding.paradigms import P300, SSVEP, Imagery, band_covariances
from covgeo.estimators._decoding.probabilities import Calibration, held_out_scores

MISSING, FLAT = "marked bad, broken off, flat or missing samples", "flat"
MODELS: dict[str, Any] = {"imagery": Imagery, "p300": P300, "ssvep": SSVEP}
_HALF_LIFE = 16  # trials, of the running mean
_HEAD_START = 0.25  # trials: what the training mean weighs in a new session
_log = logging.getLogger("covgeo")


class Job(NamedTuple):
    """What a fit is told beside its trials."""

    paradigm: str
    recenter: bool
    sfreq: float | None
    kinds: np.ndarray  # of sensor, for each channel
    recordings: np.ndarray  # the number of each trial's
    folds: list[tuple[np.ndarray, np.ndarray]]
    frequencies: np.ndarray | None = None  # of the stimuli
    owners: np.ndarray | None = None  # (classes, stimuli), where they are known


class Likelihoods(NamedTuple):
    likelihoods: np.ndarray  # (N, classes), which are zero for a window in doubt
    doubts: list[str]  # why each window could not be judged, or ""


class Session:
    """What a decoder learns about one recording or stream, and forgets after it."""

    def __init__(self, weight: float = 1.0) -> None:
        self.units: np.ndarray | None = None  # of each kind of sensor, in those of the fit
        self._weight, self._total = weight, _HEAD_START  # overlapping windows weigh under 1
        self._roots: tuple[np.ndarray, np.ndarray] | None = None  # of the running mean

    def recentred(self, covariances: np.ndarray, start: tuple[np.ndarray, ...]) -> np.ndarray:
        """The tangent coordinates of each matrix at the running mean of those up to it.

        The mean moves a share of the way to the matrix, so one logarithm gives both the step and
        what is left. That halves the time of `Recenter` and `TangentSpace`.
        """
        logs, (root, whitener) = np.empty_like(covariances), self._roots or start
        for log, covariance in zip(logs, covariances, strict=True):
            self._total = self._total * 0.5 ** (self._weight / _HALF_LIFE) + self._weight
            share = self._weight / self._total
            values, vectors = np.linalg.eigh(whitener @ covariance @ whitener)
            log[:] = vectors * ((1 - share) * np.log(values)) @ vectors.T
            factor = root @ vectors * values ** (share / 2)
            root, whitener = self._roots = roots(factor @ factor.T)
        weights = np.sqrt(2 - np.eye(len(root)))
        return (weights * logs)[:, np.tri(len(root), dtype=bool).T]


@dataclass
class Sensors:
    """Puts all kinds of sensor on one scale, and drops the directions that hold no signal."""

    kinds: np.ndarray  # (channels,), numbered from 0
    amplitudes: np.ndarray  # of each kind
    components: np.ndarray  # (rank, channels)

    @classmethod
    def neutral(cls, kinds: np.ndarray) -> Self:
        kinds = np.unique(kinds, return_inverse=True)[1]
        return cls(kinds, np.ones(kinds.max() + 1), np.eye(len(kinds)))

    @classmethod
    def fit(cls, windows: np.ndarray, kinds: np.ndarray) -> Self:
        sensors = cls.neutral(kinds)
        sensors.amplitudes = np.median(sensors.loudness(windows), axis=0)
        if not sensors.amplitudes.all():
            raise ValueError("In most trials of X, all channels of one kind are flat. Drop them.")
        sensors.components, reason = rank_remedy(sensors.sources(windows, 1.0))
        if (rank := len(sensors.components)) < len(kinds):
            _log.info(
                "The %d channels have rank %d, as after an average reference or ICA, or with a "
                "flat channel. Working in the subspace that they span.",
                *(len(kinds), rank),
            )
        if reason:
            _log.info("%s The covariances are shrunk (OAS).", reason)
        return sensors

    def loudness(self, windows: np.ndarray) -> np.ndarray:
        """The amplitude `(N, kinds)` as a multiple of the usual one."""
        members = self.kinds[:, None] == np.arange(len(self.amplitudes))
        with np.errstate(all="ignore"):
            moved = windows - windows[..., :1]  # so that a constant gives exactly 0
            variances = np.vecdot(moved, moved) / moved.shape[2] - moved.mean(axis=2) ** 2
            return np.sqrt(variances @ members / members.sum(axis=0)) / self.amplitudes

    def sources(self, windows: np.ndarray, units: np.ndarray | float) -> np.ndarray:
        scales = (self.amplitudes * units)[self.kinds]
        if len(self.components) == len(scales):
            return windows / scales[:, None]
        return self.components / scales @ windows


@dataclass
class Judge:
    """Everything that a decoder has learned from its windows."""

    paradigm: str
    sfreq: float | None
    frequencies: np.ndarray | None  # of the stimuli
    sensors: Sensors
    familiarity: Familiarity
    model: Any
    calibration: Calibration

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `asdict`. The names of all these fields are part of the file format."""
        parts = {"sensors": Sensors, "familiarity": Familiarity, "calibration": Calibration}
        parts["model"] = MODELS[saved["paradigm"]]
        return cls(**saved | {name: part(**saved[name]) for name, part in parts.items()})

    @classmethod
    def fit(cls, job: Job, windows: np.ndarray, codes: np.ndarray) -> tuple[Self, dict[str, Any]]:
        """The judge, calibrated on held-out folds, and the scores of those folds."""
        sensors = Sensors.fit(windows, job.kinds)
        sources, loudness = sensors.sources(windows, 1.0), sensors.loudness(windows)
        covariances = estimate(sources, "oas")
        familiarity = Familiarity.fit(loudness, sources, covariances, job.recenter)
        pending: Any = None
        judge = cls(job.paradigm, job.sfreq, job.frequencies, sensors, familiarity, *[pending] * 2)
        forms = sources, covariances, familiarity.coordinates(covariances)
        cuts = np.flatnonzero(np.diff(job.recordings)) + 1
        runs = zip(*(np.split(form, cuts) for form in forms), strict=True)
        X = np.concatenate([judge._read(Session(), *run) for run in runs])
        del sources, forms, runs  # each as large as the trials

        fit, priors = MODELS[job.paradigm].fit, np.bincount(codes) / len(codes)
        fit = partial(fit, owners=job.owners) if job.paradigm == "ssvep" else fit
        evidence = [fit(X[train], codes[train]).evidence(X[test]) for train, test in job.folds]
        truth = [codes[test] for _, test in job.folds]
        judge.model = fit(X, codes)
        judge.calibration = Calibration.fit(np.concatenate(evidence), np.concatenate(truth), priors)
        return judge, held_out_scores(evidence, truth, priors)

    def warm_up(self, length: int) -> None:
        """Do each step once, so that no live decision waits for a kernel or a cache."""
        sources = np.random.default_rng(0).normal(size=(1, len(self.sensors.components), length))
        covariances = _oas(sources)
        coordinates = self.familiarity.coordinates(covariances)
        self.familiarity.remoteness(np.ones((1, 1)), sources, coordinates)
        self.model.evidence(self._read(Session(), sources, covariances, coordinates))

    def verdicts(self, windows: np.ndarray, session: Session) -> Likelihoods:
        """Windows of one session, in the order of time. The first that are judged set its units."""
        likelihoods = np.zeros((len(windows), len(self.calibration.priors)))
        doubts, loudness = np.full(len(windows), "", object), self.sensors.loudness(windows)
        doubts[(loudness == 0).any(axis=1)] = FLAT
        doubts[~np.isfinite(loudness).all(axis=1)] = MISSING
        if not len(whole := np.flatnonzero(doubts == "")):
            return Likelihoods(likelihoods, doubts.tolist())
        units = _units(loudness[whole]) if session.units is None else session.units
        sources = self.sensors.sources(_rows(windows, whole), units)
        if (silent := (sources == sources[..., :1]).all(axis=(1, 2))).any():
            doubts[whole[silent]] = FLAT  # all their signal lay in directions that the fit had lost
            sources[silent] = np.eye(*sources.shape[1:])
        covariances = _oas(sources)
        coordinates = self.familiarity.coordinates(covariances)
        remoteness = self.familiarity.remoteness(loudness[whole] / units, sources, coordinates)
        far = (remoteness > 1).any(axis=1) & ~silent
        # Another band changes the loudness too, and is then the cause.
        doubts[whole[far]] = [DOUBTS[1 if row[1] else row.argmax()] for row in remoteness[far] > 1]
        if len(near := np.flatnonzero(~far & ~silent)):
            session.units = units
            forms = (_rows(form, near) for form in (sources, covariances, coordinates))
            evidence = self.model.evidence(self._read(session, *forms))
            weight = self.familiarity.trust(remoteness[near])
            likelihoods[whole[near]] = weight * self.calibration.likelihoods(evidence)
        return Likelihoods(likelihoods, doubts.tolist())

    def _read(
        self, session: Session, sources: np.ndarray, covariances: np.ndarray, tangent: np.ndarray
    ) -> np.ndarray:
        """What the paradigm's model takes, from three forms of the same windows."""
        if self.familiarity.recentred:
            return session.recentred(covariances, self.familiarity.roots)
        gains = self.familiarity.gains(tangent)[:, None]
        if self.paradigm == "imagery":
            return tangent - gains * self.familiarity.diagonal
        sources = sources * np.exp(-gains / 2)[..., None]
        if self.frequencies is None or self.sfreq is None:
            return sources
        return band_covariances(sources, self.frequencies, self.sfreq)


def _oas(sources: np.ndarray) -> np.ndarray:
    """`estimate` without its checks and tiles, which take half its time on one window."""
    centred, times = sources - sources.mean(axis=2, keepdims=True), sources.shape[2]
    covariances = centred @ centred.mT / times
    return toward_identity(covariances, oas_amount(covariances, times))


def _rows(stack: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return stack if len(chosen) == len(stack) else stack[chosen]


def to_one_unit(recordings: list[np.ndarray], kinds: np.ndarray) -> None:
    """Bring the windows of each recording to the units of the first, in place."""
    first, sensors = None, Sensors.neutral(kinds)
    for windows in recordings:
        loudness = sensors.loudness(windows)
        if len(loudness := loudness[(loudness > 0).all(axis=1)]):
            first = np.median(loudness, axis=0) if first is None else first
            if ((units := _units(loudness / first)) != 1).any():
                _log.info("A recording is in other units than the first, and is converted.")
                windows /= units[sensors.kinds, None]


def _units(loudness: np.ndarray) -> np.ndarray:
    """The nearest power of a thousand, as from volts to microvolts. No brain varies that much."""
    return 1e3 ** np.round(np.median(np.log10(loudness), axis=0) / 3)
