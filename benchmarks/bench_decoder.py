"""The default decoders beside pyRiemann's pipelines: a live decision, and unshuffled scores."""

from harness import DATA, heading, race, report

# isort: split
import itertools
import time

import mne
import numpy as np
from pyriemann import classification, estimation, tangentspace
from scipy import signal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline

from covgeo.estimators import MDM, Decoder, SSVEPClassifier

RATE, STEP, WINDOW = 160, 40, 480


def tangent(*first):
    return make_pipeline(*first, tangentspace.TangentSpace(), LogisticRegression())


def live(recenter):
    """pyRiemann's side filters, cuts and classifies. It checks no window."""
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    epochs = rng.standard_normal((120, 64, WINDOW))
    epochs[y == 1, :8] *= 1.5
    sos = signal.butter(4, (8, 32), "bandpass", fs=RATE, output="sos")
    decoder = Decoder("imagery", sfreq=RATE, band=(8, 32), recenter=recenter)
    stream = decoder.fit(epochs[:60], y[:60]).stream()
    peer = tangent(estimation.Covariances("oas")).fit(signal.sosfilt(sos, epochs[:60]), y[:60])
    chunks = np.split(np.concatenate(epochs[60:], axis=1).T, 60 * WINDOW // STEP)
    stream.update(np.concatenate(chunks[:11]))
    start = time.perf_counter()
    (_,) = stream.update(chunks[11])
    first = time.perf_counter() - start
    feeds, state = [itertools.cycle(chunks) for _ in range(2)], np.zeros((4, 64, 2))
    window = signal.sosfilt(sos, epochs[60])

    def theirs():
        piece, state[:] = signal.sosfilt(sos, next(feeds[1]).T, zi=state)
        window[:] = np.c_[window[:, STEP:], piece]
        return peer.predict_proba(window[None])

    (ours, _), (peers, _) = race(lambda: stream.update(next(feeds[0])), theirs)
    differ = np.mean(decoder.predict(epochs[60:]) != peer.predict(signal.sosfilt(sos, epochs[60:])))
    job = f"A decision on 64 channels{', recentred' * recenter} (the first: {first * 1e3:.1f} ms)"
    report(job, ours, peers, None, differ)


def inside(groups, y, sessions=None):
    """In each group, five folds in the order of time, or each session in turn."""
    for k in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        folds = StratifiedKFold(5).split(k, y[k]) if sessions is None else across(sessions[k])
        yield from ((k[train], k[test]) for train, test in folds)


def across(groups):
    return LeaveOneGroupOut().split(groups, groups=groups)


def scores(job, models, X, y, folds, gain=1):
    folds = list(folds)
    truth = np.concatenate([y[test] for _, test in folds])
    for name, model in models.items():
        said, odds, areas = [], [], []
        for train, test in folds:
            said.append(model.fit(X[train], y[train]).predict(gain * X[test]))
            odds.append(model.predict_proba(gain * X[test]))
            if y.max() == 1:
                areas.append(roc_auc_score(y[test], odds[-1][:, 1]))
        balanced = balanced_accuracy_score(truth, np.concatenate(said))
        auc, loss = f"{np.mean(areas):.3f}" if areas else "", log_loss(truth, np.concatenate(odds))
        print(f"| {job} | {name} | {balanced:.1%} | {auc} | {loss:.2f} |", flush=True)


def imagery():
    epochs, labels = [], []
    for run in "06", "10", "14":
        raw = mne.io.read_raw(DATA / f"eeg/S001R{run}.edf", preload=True).filter(
            8, 32, method="iir"
        )
        cut = mne.Epochs(raw, event_id=["T1", "T2"], tmin=0.5, tmax=3.5, baseline=None)
        epochs.append(cut.get_data())
        labels.append(cut.events[:, 2] == cut.event_id["T2"])
    models = {"Decoder": Decoder("imagery"), "pyRiemann": tangent(estimation.Covariances("oas"))}
    X, y = np.concatenate(epochs), np.concatenate(labels).astype(int)
    for job, gain in ("Imagery, another run", 1), ("the same at twice the gain", 2):
        scores(job, models, X, y, across(np.arange(45) // 15), gain)


def p300():
    X, y, sessions = map(
        np.load(DATA / "eeg/p300_muse_visual.npz").get, ["epochs", "labels", "groups"]
    )
    models = {"Decoder": Decoder("p300"), "pyRiemann": tangent(estimation.XdawnCovariances(2))}
    scores("P300, within a session", models, X.astype(float), y, inside(sessions, y))


def ssvep():
    arrays = np.load(DATA / "spd/eeg_ssvep_exo.npz")
    kept = arrays["groups"] > 6  # the method was chosen on the others
    X, y, people, sessions = (arrays[key][kept] for key in ("covs", "labels", "groups", "sessions"))
    models = {"SSVEPClassifier": SSVEPClassifier([1, 2, 3]), "MDM": MDM()}
    models["pyRiemann's MDM"] = classification.MDM()
    scores("SSVEP, another session", models, X, y, inside(people, y, sessions))

    arrays = np.load(DATA / "spd/eeg_ssvep_exo_s12_epochs.npz")
    X, y, sessions = (arrays[key][arrays["labels"] > 0] for key in ("epochs", "labels", "groups"))
    decoder = Decoder("ssvep", sfreq=256, stimuli={1: 13, 2: 17, 3: 21})
    scores("SSVEP, 1 s, another session", {"Decoder": decoder}, X[..., :256], y, across(sessions))
    best = max(np.mean(correlation(X[..., :256], count) == y) for count in (1, 2, 3))
    print(f"| SSVEP, 1 s | canonical correlation, the best of 1 to 3 harmonics | {best:.1%} | | |")


def correlation(X, harmonics):
    phases = 2 * np.pi * np.outer(np.arange(X.shape[2]) / 256, np.arange(1, harmonics + 1))
    waves = np.array([np.c_[np.sin(f * phases), np.cos(f * phases)] for f in (13, 17, 21)])
    signals = np.linalg.qr(signal.detrend(X.astype(float)).mT).Q
    return 1 + np.linalg.norm(signals[:, None].mT @ np.linalg.qr(waves).Q, 2, (2, 3)).argmax(1)


if __name__ == "__main__":
    mne.set_log_level("error")
    heading("Live decoding", "pyRiemann")
    live(False)
    live(True)
    if DATA is None:
        print("COVGEO_DATA is not set, so the scores on real EEG are left out.")
    else:
        print("\n| Data | Model | Balanced accuracy | AUC | Log-loss |\n|---|---|--:|--:|--:|")
        imagery()
        p300()
        ssvep()
