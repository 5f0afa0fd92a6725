"""Fitting a decoder to files, and applying it to another."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covgeo._errors import needs_extra
from covgeo._files.models import load
from covgeo._files.recordings import open_recording, quiet
from covgeo._files.results import csv_lines
from covgeo._files.streams import on_disk
from covgeo._files.trials import Trials
from covgeo.covariance._engine import classes_of
from covgeo.estimators import Decoder

_CLEARLY = 2  # standard errors
_log = logging.getLogger("covgeo")


def load_decoder(path: Path) -> Decoder:
    if not isinstance(model := load(on_disk(path)), Decoder):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, not a decoder from covgeo decode fit."
        )
    return model


def fit_decoder(decoder: Decoder, paths: Sequence[Path], **reading: Any) -> dict[str, Any]:
    """Fit it, and say what it used and how well it did."""
    opened = [open_recording(path, **reading) for path in paths]
    if len({isinstance(each, Trials) for each in opened}) > 1:
        raise ValueError("Give either continuous recordings or files of epochs, not both.")
    if isinstance(opened[0], Trials):
        opened = [_epochs(*each, decoder.events) for each in zip(opened, paths, strict=True)]
    with quiet():
        decoder.fit(opened)
    scores, counts = decoder.held_out_, decoder.counts_
    error = math.sqrt(scores["chance"] * (1 - scores["chance"]) * np.sum(1 / counts)) / len(counts)
    return {
        "paradigm": decoder.paradigm,
        "classes": dict(zip(decoder.classes_.tolist(), counts.tolist(), strict=True)),
        "channels": decoder.feature_names_in_.tolist(),
        "rate": decoder.sfreq_,
        "band": decoder.band_,
        "window": decoder.window_,
        "stimuli": decoder.stimuli_,
        "held_out": scores,
        "above_chance": scores["balanced_accuracy"] > scores["chance"] + _CLEARLY * error,
    }


def decide_on(
    decoder: Decoder, path: Path, events: Sequence[str] | None, step: float | None, **reading: Any
) -> list[Any]:
    opened = open_recording(path, **reading)
    if not isinstance(opened, Trials):
        with quiet():
            return decoder.decide(opened, events, step)
    opened, labelled = _as_in_the_fit(opened, decoder), opened.labels is not None
    if not labelled:
        if events:
            raise ValueError(f"--event chooses among labels. Name those of {path} with --labels.")
        opened = opened._replace(labels=np.zeros(len(opened.values), int))
    with quiet():
        decisions = decoder.decide(_epochs(opened, path, events), step=step)
    return decisions if labelled else [each._replace(label=None) for each in decisions]


def _as_in_the_fit(trials: Trials, decoder: Decoder) -> Trials:
    """Like a bare array, epochs of the fit's shape are taken to be like it in all they omit."""
    names, window = list(getattr(decoder, "feature_names_in_", [])), decoder.window_
    channels, times = trials.values.shape[1:]
    if not trials.channels and channels == len(names) and not "".join(names).isdigit():
        _log.info("The file does not name its channels. Taking them in the order of the fit.")
        trials = trials._replace(channels=names)
    if window and decoder.sfreq_ and times == round((window[1] - window[0]) * decoder.sfreq_):
        start = window[0] if trials.start is None else trials.start
        trials = trials._replace(rate=trials.rate or decoder.sfreq_, start=start)
    return trials


def _epochs(trials: Trials, path: Path, events: Sequence[str] | None) -> Any:
    """The chosen trials as MNE's. Channels without names are numbered."""
    with needs_extra("eeg", "Decoding"):
        import mne

    if not trials.are_epochs:
        raise ValueError(f"{path} holds matrices, and a decoder needs signals. Try classify.")
    if trials.labels is None:
        raise ValueError(f"{path} does not give its epochs' classes. Name them with --labels.")
    if trials.rate is None:
        raise ValueError(f"{path} does not say its sampling rate. Give --rate.")
    labels = np.array(trials.events())
    labels = classes_of(labels, events) if events else labels
    names, codes = np.unique(labels[kept := labels != ""], return_inverse=True)
    channels = trials.channels or [str(k + 1) for k in range(trials.values.shape[1])]
    timed = trials.onsets is not None and (np.diff(trials.onsets) > 0).all()
    onsets = np.array(trials.onsets)[kept] if timed else np.arange(len(codes))
    with quiet():
        return mne.EpochsArray(
            trials.values[kept],
            mne.create_info(channels, trials.rate, list(trials.kinds) or "eeg"),
            np.c_[onsets, 0 * codes, codes + 1],
            tmin=trials.start or 0.0,
            event_id={name: k + 1 for k, name in enumerate(names.tolist())},
        )


def header(decoder: Decoder) -> list[str]:
    return ["onset", "label", "predicted", *(f"p_{name}" for name in decoder.classes_)]


def cells(decision: Any) -> list[Any]:
    """Under `header`. None stands for what is unknown."""
    onset = None if math.isnan(decision.onset) else round(decision.onset, 6)
    return [onset, decision.label, decision.predicted, *decision.probabilities.tolist()]


def csv_line(row: Iterable[Any]) -> str:
    return csv_lines([["" if cell is None else str(cell)] for cell in row]).decode().rstrip("\r\n")


class Tally:
    """The counts of a run of decisions, however long."""

    def __init__(self, decoder: Decoder) -> None:
        self._classes = list(map(str, decoder.classes_))
        self._doubts: Counter[str] = Counter()
        self._pairs: Counter[tuple[str | None, str]] = Counter()

    def add(self, decision: Any) -> None:
        if decision.doubt:
            self._doubts[decision.doubt] += 1
        else:
            label = decision.label if decision.label in self._classes else None
            self._pairs[label, str(decision.predicted)] += 1

    def summary(self) -> dict[str, Any]:
        """The scores are over the judged trials whose event is a class."""
        labels, said = Counter[str | None](), dict.fromkeys(self._classes, 0)
        for (label, predicted), count in self._pairs.items():
            labels[label] += count
            said[predicted] += count
        right = {name: self._pairs[name, name] for name in self._classes if labels[name]}
        recalls = [count / labels[name] for name, count in right.items()]
        return {
            "trials": self._pairs.total() + self._doubts.total(),
            "predicted": said,
            "unjudged": dict(self._doubts),
            "labelled": labels.total() - labels[None],
            "correct": sum(right.values()),
            "balanced_accuracy": float(np.mean(recalls)) if recalls else None,
            "chance": 1 / len(self._classes),
        }
