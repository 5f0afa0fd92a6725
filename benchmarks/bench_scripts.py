"""Whole scripts, from the start of the process to the result, beside the same ones on pyRiemann.

Both run as if torch and Numba were not installed. pyRiemann would import torch without using it,
and covgeo can then compile nothing, so its first run here is that of a new installation.
"""

from harness import DATA, duration

# isort: split
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IMPORTS = {
    "covgeo": "from covgeo.estimators import MDM, Covariances, TangentSpace",
    "pyRiemann": """
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace""",
}
MODELS = """
import sys
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

def correct(X, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    models = MDM(), make_pipeline(TangentSpace(), LogisticRegression(max_iter=1000))
    return [(cross_val_predict(model, X, y, cv=folds) == y).sum() for model in models]
"""
SCRIPTS = {
    "Twelve people's SSVEP folds": """
data = dict(np.load(sys.argv[1] + "/spd/eeg_ssvep_exo.npz"))
people = [data["groups"] == person for person in np.unique(data["groups"])]
print(np.sum([correct(data["covs"][own].astype(float), data["labels"][own]) for own in people], 0))
""",
    "Three EDF files of motor imagery": """
import mne
mne.set_log_level("error")
paths = [f"{sys.argv[1]}/eeg/S001R{run}.edf" for run in ("06", "10", "14")]
raw = mne.concatenate_raws([mne.io.read_raw(path, preload=True).filter(8, 32) for path in paths])
events, _ = mne.events_from_annotations(raw, {"T1": 1, "T2": 2})
epochs = mne.Epochs(raw, events, tmin=0.5, tmax=3.5, baseline=None, preload=True)
print(np.array(correct(Covariances().fit_transform(epochs.get_data()), epochs.events[:, 2])))
""",
}


def run(library, script, path):
    command = [sys.executable, "-c", IMPORTS[library] + MODELS + script, str(DATA)]
    environment, start = os.environ | {"PYTHONPATH": path}, time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=environment)
    return time.perf_counter() - start, done.stdout.strip()


def main(hidden):
    for module in "torch", "numba":
        Path(hidden, f"{module}.py").write_text("raise ImportError")
    path = os.pathsep.join([hidden, *sys.path])
    print("| Script | First run | Best of two | pyRiemann | Ratio, first run | Correct |")
    print("|---|--:|--:|--:|--:|---|")
    for name, script in SCRIPTS.items():
        turns = [[run(library, script, path) for library in IMPORTS] for _ in range(2)]
        (first, _), _ = turns[0]
        (ours, found), (peer, expected) = map(min, zip(*turns, strict=True))
        if found != expected:
            raise SystemExit(f"{name}: covgeo gives {found}, and pyRiemann {expected}")
        times = " | ".join(map(duration, (first, ours, peer)))
        print(f"| {name} | {times} | {peer / first:.1f} | {found} |", flush=True)


if __name__ == "__main__":
    if DATA is None:
        print("COVGEO_DATA is not set, so the whole scripts are left out.")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
