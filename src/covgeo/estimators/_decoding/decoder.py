"""One fitted object from EEG, as it was recorded, to decisions."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from covgeo._arrays.coercion import ArrayLike
from covgeo._errors import listing, spelled
from covgeo._runtime.pool import spans
from covgeo.covariance._engine import contiguous_folds, trial_starts
from covgeo.estimators._base import fields, fits
from covgeo.estimators._decoding.defaults import (
    FEWEST,
    as_names,
    settle,
    stimulus_frequencies,
    stimulus_owners,
)
from covgeo.estimators._decoding.familiarity import DOUBTS
from covgeo.estimators._decoding.judge import (
    MISSING,
    MODELS,
    Job,
    Judge,
    Likelihoods,
    Session,
    to_one_unit,
)
from covgeo.estimators._decoding.stream import Decision, DecisionStream, decisions
from covgeo.estimators._decoding.windows import Cutter, mne_parts
from covgeo.estimators._matrices import StackEstimator, as_labels, check_several, one_each

if TYPE_CHECKING:
    from mne import BaseEpochs
    from mne.io import BaseRaw

    Signals: TypeAlias = BaseRaw | BaseEpochs | Sequence[BaseRaw | BaseEpochs] | ArrayLike

_FOLDS, _MOST_CLASSES = 5, 256
_FLAT = 1e-8  # of the usual swing: what an earlier filter leaves of a constant
_TILE = 2**21  # numbers in the windows that are judged at once
_REMEDIES = dict(
    zip(
        DOUBTS,
        [
            "Check the units and the amplifier's gain",
            "Check the rate and the filter. Epochs count as filtered unless the fit had a band",
            "Check the order of the channels and the reference",
        ],
        strict=True,
    )
)
_log = logging.getLogger("covgeo")


class Decoder(ClassifierMixin, StackEstimator):
    """A brain-computer interface's channels, filter, window and classifier, fitted as one.

    Parameters
    ----------
    paradigm : {"imagery", "p300", "ssvep"}
    sfreq : float, optional
        The sampling rate of arrays, in hertz. MNE's objects know their own.
    band : (float, float), optional
        The edges of a causal band-pass, in hertz. A recording is filtered in any case, by default
        to 8-32 Hz for imagery, 1-30 Hz for P300, and around the stimuli for SSVEP. Epochs count as
        filtered unless this is given.
    window : (float, float), optional
        The seconds after an event that are judged. Epochs are taken whole by default. Recordings
        get 0 to 0.8 for P300, and otherwise 0.5 to 3.5, or less if the trials are shorter.
    stimuli : dict or sequence of float, optional
        For SSVEP, each class's frequency, as in ``{"left": 13, "right": 17}``. Any other class is
        rest. Frequencies alone are matched to the classes by name, or else by the data. The default
        reads them from names such as "13 Hz".
    events : sequence of str, optional
        The events of a recording that start a trial. The default is all.
    channels : sequence of str, optional
        The channels to use, or the names of an array's. The default is the good ones that record
        the brain.
    recenter : bool, default False
        For imagery: follow each session with a running mean, of half-life 16 trials. That needs the
        classes to be mixed in time.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    counts_ : array of shape (classes,)
        The trials of each class that were used.
    held_out_ : dict
        The `balanced_accuracy`, its `chance` level, and for two classes the `auc`, on up to five
        `folds` that are contiguous in time. Also how many of their `trials` were `correct`.
    sfreq_, band_, window_, stimuli_
        The settings in force, or None.
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : array of shape (channels,)
        Their names, if X had any.

    Notes
    -----
    Later input is matched by the names of its channels, resampled, and rescaled if its units differ
    by a power of 1,000. A window that is then far from all of the training set is left unjudged,
    and input of which most windows are is refused.

    Examples
    --------
    >>> y = np.arange(40) % 2
    >>> epochs = np.random.default_rng(0).standard_normal((40, 4, 256))
    >>> epochs[y == 1, 0] *= 2
    >>> decoder = Decoder("imagery", sfreq=128, band=(8, 32)).fit(epochs[:30], y[:30])
    >>> decoder.held_out_["balanced_accuracy"], decoder.score(1e6 * epochs[30:], y[30:])
    (1.0, 1.0)
    """

    _fields = fields("classes_", "counts_", "held_out_", cutter="_cutter", judge="_judge")

    def __init__(
        self,
        paradigm: Literal["imagery", "p300", "ssvep"],
        *,
        sfreq: float | None = None,
        band: tuple[float, float] | None = None,
        window: tuple[float, float] | None = None,
        stimuli: Mapping[Any, float] | Sequence[float] | None = None,
        events: Sequence[str] | None = None,
        channels: Sequence[str] | None = None,
        recenter: bool = False,
    ) -> None:
        self.paradigm = paradigm
        self.sfreq = sfreq
        self.band = band
        self.window = window
        self.stimuli = stimuli
        self.events = events
        self.channels = channels
        self.recenter = recenter

    @fits
    def fit(
        self, X: "Signals", y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn the classes, and calibrate their probabilities on held-out trials.

        Parameters
        ----------
        X : mne.io.Raw, mne.Epochs, a list of either, or array of shape (N, channels, times)
            In the order of time. Trials that are marked bad, broken off or flat are left out.
        y : array of shape (N,), optional
            The class of each trial. The default is the name of its event.
        groups : array of shape (N,), optional
            Trials of one group are held out together.

        Returns
        -------
        self
        """
        self._check_parameters()
        self._cutter, kinds = settle(X, self._fitted_with)
        windows, events, recordings, starts = _training_trials(self._cutter, X)
        sizes = list(map(len, mne_parts(X, "epochs"))) or np.bincount(recordings).tolist()
        if len(sizes) > 1 and min(sizes) >= FEWEST:  # and not single epochs, of which one is loud
            to_one_unit(np.split(windows, np.cumsum(sizes[:-1])), kinds)
        labels = as_labels(events if y is None else y, count := len(windows))
        swings = np.nan_to_num(np.ptp(windows, axis=2).max(axis=1))
        if not (kept := swings > _FLAT * np.median(swings)).all():
            _log.info("Left out %d of %d trials: bad, broken off or flat.", (~kept).sum(), count)
            windows = windows[kept]
        codes = self._note_classes(labels, kept)
        groups = None if groups is None else one_each(groups, count, "groups")[kept]
        # Two recordings can hold the same samples too, as a copy or a cropped part does.
        starts = trial_starts(windows, starts[kept]) if recordings.any() else starts[kept]
        folds = self._folds(starts, codes, groups)
        job = Job(self.paradigm, bool(self.recenter), self.sfreq_, kinds, recordings[kept], folds)
        if self.paradigm == "ssvep":
            classes = self.classes_.tolist()
            frequencies = stimulus_frequencies(self.stimuli, classes, self.sfreq_ or 0)
            owners = stimulus_owners(self.stimuli, frequencies, classes)
            job = job._replace(frequencies=frequencies, owners=owners)
        self._judge, self.held_out_ = Judge.fit(job, windows, codes)
        self._cutter.events = self._cutter.events or list(map(str, self.classes_))
        self.n_features_in_ = self._cutter.count
        self._note_names(self._cutter.channels)
        return self

    def predict(self, X: "Signals") -> np.ndarray:
        """Find the class that explains each trial best, however rare that class is.

        Parameters
        ----------
        X : mne.io.Raw, mne.Epochs, a list of either, or array of shape (N, channels, times)
            A recording has a trial for each event of the kinds in the fit.

        Returns
        -------
        array of shape (N,)
            An unjudged trial gets the commonest class. `decide` tells which those are.
        """
        (likelihoods, doubts), _, _ = self._verdicts(X)
        judged = np.array(doubts) == ""
        return self.classes_[np.where(judged, likelihoods.argmax(axis=1), self.counts_.argmax())]

    def predict_proba(self, X: "Signals") -> np.ndarray:
        """Find the probability of each class, if the classes are as common as in the fit.

        Parameters
        ----------
        X : mne.io.Raw, mne.Epochs, a list of either, or array of shape (N, channels, times)

        Returns
        -------
        array of shape (N, classes)
            They fall toward the classes' shares as a trial gets far from the training set.
        """
        likelihoods = self._verdicts(X)[0].likelihoods
        return self._judge.calibration.probabilities(likelihoods)

    def decide(
        self, X: "Signals", events: Sequence[str] | None = None, step: float | None = None
    ) -> list[Decision]:
        """Say when each trial began, what it was called, and what the decoder makes of it.

        Parameters
        ----------
        X : mne.io.Raw, mne.Epochs, a list of either, or array of shape (N, channels, times)
        events : sequence of str, optional
            The events of a recording to decide on, if they are not those of the fit.
        step : float, optional
            Ignore the events, and decide every so many seconds, as `stream` would.

        Returns
        -------
        list of Decision
            Named tuples of `onset` in seconds (NaN for epochs), `predicted`, `probabilities`,
            `doubt` and `label`. If a trial is unjudged, `predicted` is None and `doubt` says why.
        """
        found = self._verdicts(X, as_names(events), step)
        return decisions(self._judge, self.classes_, *found)

    def stream(
        self,
        step: float | Literal["auto"] | None = "auto",
        *,
        channels: Sequence[str] | None = None,
        sfreq: float | None = None,
    ) -> DecisionStream:
        """Start to decode one continuous signal that arrives in pieces.

        Parameters
        ----------
        step : float, None or "auto", default "auto"
            The seconds between decisions. With None, only the events that are given to ``update``
            are decided. "auto" is None for P300, and otherwise 0.25.
        channels : sequence of str, optional
            The names of the chunks' columns. The default is the channels of the fit, in order.
        sfreq : float, optional
            The stream's sampling rate, if it is not that of the fit.

        Returns
        -------
        object
            Its ``update(chunk, onsets=(), labels=None)`` takes the next `(samples, channels)`, and
            any events in seconds from the first sample. It gives a list of the decisions that have
            fallen due, as `decide` does. If the signal breaks off, its ``end()`` gives those that
            were still awaited, unjudged.
        """
        check_is_fitted(self)
        if step == "auto":
            step = None if self._judge.paradigm == "p300" else 0.25
        return DecisionStream(self._cutter, self._judge, self.classes_, step, channels, sfreq)

    @property
    def sfreq_(self) -> float | None:
        return self._cutter.sfreq

    @property
    def band_(self) -> tuple[float, float] | None:
        return self._cutter.band

    @property
    def window_(self) -> tuple[float, float] | None:
        start, length, rate = self._cutter.start, self._cutter.length, self.sfreq_
        return None if start is None or rate is None else (start, start + length / rate)

    @property
    def stimuli_(self) -> dict[Any, float] | None:
        if (frequencies := self._judge.frequencies) is None:
            return None
        owners = self.classes_[self._judge.model.owners.argmax(axis=0)]
        return dict(zip(owners.tolist(), frequencies.tolist(), strict=True))

    def _check_parameters(self) -> None:
        if not isinstance(self.paradigm, str) or self.paradigm not in MODELS:
            raise ValueError(f"paradigm must be one of {', '.join(MODELS)}, not {self.paradigm!r}.")
        if self.recenter and self.paradigm != "imagery":
            raise ValueError(f"{spelled('recenter', 'recenter')} is for imagery alone.")
        if self.stimuli is not None and self.paradigm != "ssvep":
            raise ValueError(f"{spelled('stimuli', 'stimuli')} is for SSVEP alone.")

    def _note_classes(self, labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
        self.classes_, codes = np.unique(labels, return_inverse=True)
        check_several(self.classes_)
        if (count := len(self.classes_)) > _MOST_CLASSES:
            raise ValueError(f"A decoder takes at most {_MOST_CLASSES} classes, not {count:,}.")
        self.counts_ = np.bincount(codes[kept], minlength=len(self.classes_))
        if (fewest := self.counts_.min()) < FEWEST:
            raise ValueError(
                f"The class {self.classes_.tolist()[self.counts_.argmin()]!r} has {fewest} usable "
                f"trial(s). Give at least {FEWEST}, or leave it out."
            )
        return codes[kept]

    def _folds(self, starts: np.ndarray, codes: np.ndarray, groups: Any) -> list[Any]:
        count = min(_FOLDS, self.counts_.min(), _FOLDS if groups is None else len(set(groups)))
        folds = contiguous_folds(codes, count, starts, self._cutter.length, groups)
        if not (folds := [fold for fold in folds if len({*codes[fold[0]]}) == len(self.classes_)]):
            raise ValueError(
                "No trials can be held out while the others still hold every class. Record more "
                "trials, or use a window so short that they do not overlap."
            )
        return folds

    def _verdicts(
        self, X: Any, events: list[str] | None = None, step: float | None = None
    ) -> tuple[Likelihoods, list[float], list[str | None]]:
        """With each trial's onset, and the name of its event."""
        check_is_fitted(self)
        cutter, likelihoods, doubts, onsets = self._cutter, [], [], []
        labels: list[str | None] = []
        for run in cutter.runs(X, events, step):
            session, count = Session(cutter.share(step)), len(run.onsets)
            for part in spans(count, _TILE // (cutter.count * cutter.length)):
                verdicts = self._judge.verdicts(run.cut(part), session)
                likelihoods.append(verdicts.likelihoods)
                doubts += verdicts.doubts
            _check_doubts(doubts[-count:])
            if session.units is not None and (session.units != 1).any():
                factors = listing([f"{unit:g}" for unit in session.units])
                _log.info("The signal is in other units than in the fit: dividing by %s.", factors)
            onsets += run.onsets.tolist()
            labels += [None] * count if run.events is None else run.events.tolist()
        return Likelihoods(np.concatenate(likelihoods), doubts), onsets, labels

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["fitted"] |= {"cutter": asdict(self._cutter), "judge": asdict(self._judge)}
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        fitted = state["fitted"]
        parts = {"cutter": Cutter(**fitted["cutter"]), "judge": Judge.from_dict(fitted["judge"])}
        return super()._from_state(state | {"fitted": fitted | parts})

    def _ready(self) -> None:
        self._judge.warm_up(self._cutter.length)


def _training_trials(cutter: Cutter, X: Any) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
    """The windows, their events, their recordings, and their starts on one axis of samples."""
    windows, events, starts, end = [], [], [], 0
    for run in cutter.runs(X):
        if len(same := np.flatnonzero(np.diff(run.onsets) == 0)):
            raise ValueError(
                f"{' and '.join(np.array(run.events)[same[0] :][:2])} mark the same moment, and a "
                f"trial has one class. Choose among them with {spelled('event', 'events=')}."
            )
        windows.append(run.cut(slice(None)))
        events.append(run.events)
        starts.append(end + run.starts())
        end = starts[-1].max() + cutter.length
    recordings = np.repeat(range(len(starts)), list(map(len, starts)))
    named = [each for each in events if each is not None]
    names = np.concatenate(named) if named else None
    return np.concatenate(windows), names, recordings, np.concatenate(starts)


def _check_doubts(doubts: list[str]) -> None:
    """A few strange trials are artifacts. Where most are strange, so is the recording."""
    counts = Counter(doubts)
    whole = len(doubts) - counts.pop(MISSING, 0)
    if not whole:
        raise ValueError(f"Every trial is {MISSING}.")
    if 2 * (judged := counts.pop("", 0)) < whole:
        ((doubt, _),) = counts.most_common(1)
        raise ValueError(
            f"{whole - judged} of {whole} trials cannot be judged: they are {doubt}. "
            f"{_REMEDIES.get(doubt, 'Check the electrodes')}. If all is as it should be, fit a "
            "decoder on such data."
        )
