"""covgeo among the tools of EEG research: inside MOABB, and in the EEG example."""

import re
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn.pipeline import make_pipeline

from covgeo.estimators import MDM, Covariances, Decoder

mne = pytest.importorskip("mne")


@pytest.mark.filterwarnings("ignore::RuntimeWarning:moabb", "ignore::RuntimeWarning:mne")
@pytest.mark.parametrize("return_epochs", [False, True], ids=["arrays", "epochs"])
@pytest.mark.slow
def test_a_pipeline_scores_as_pyriemanns_inside_moabb(return_epochs, tmp_path, monkeypatch):
    for name in "MNE_DATA", "_MNE_FAKE_HOME_DIR", "MOABB_RESULTS":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pytest.importorskip("moabb")
    from moabb.datasets.fake import FakeDataset
    from moabb.evaluations import WithinSessionEvaluation
    from moabb.paradigms import LeftRightImagery
    from pyriemann import classification, estimation

    def scores(pipeline, return_epochs):
        dataset = FakeDataset(["left_hand", "right_hand"], n_runs=1, n_subjects=1, seed=0)
        with mne.use_log_level("error"):
            results = WithinSessionEvaluation(
                LeftRightImagery(),
                [dataset],
                random_state=0,
                overwrite=True,
                hdf5_path=str(tmp_path),
                return_epochs=return_epochs,
            ).process({"mdm": pipeline})
        return results.sort_values("session")["score"].to_numpy()

    ours = scores(make_pipeline(Covariances("oas"), MDM()), return_epochs)
    theirs = scores(make_pipeline(estimation.Covariances("oas"), classification.MDM()), False)
    decoded = scores(make_pipeline(Decoder("imagery")), return_epochs)
    assert len(decoded) == 2 and (abs(decoded - 0.5) < 0.3).all()  # the fake data are noise
    assert len(np.unique(ours)) == 2  # one for each session
    np.testing.assert_allclose(ours, theirs)


@pytest.fixture
def example(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*recordings):
        script = Path(__file__).parent.parent / "examples/eeg.py"
        with mne.use_log_level("error"):
            runpy.run_path(str(script))["main"]("eeg.png", *recordings)
        assert imread("eeg.png").std() > 0.1
        printed = capsys.readouterr().out
        right, count = map(int, re.findall(r"(\d+) of (\d+)", printed)[-1])
        return right / count, set(re.findall(r"peak at (\w+) and (\w+)", printed)[0])

    return run


@pytest.mark.slow
def test_the_example_finds_the_simulated_sources(example):
    accuracy, peaks = example()
    assert accuracy > 0.9 and peaks == {"C3", "C4"}


@pytest.mark.slow
def test_the_example_decodes_real_recordings(example, data):
    assert example(*sorted(data.glob("eeg/*.edf")))[0] >= 13 / 15
