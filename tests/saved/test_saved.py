import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved.specimens import FOLDER, SPECIMENS

import covgeo
from covgeo._files.states import KINDS

pytestmark = pytest.mark.filterwarnings("ignore:.*(lie far from all|an offset)")


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_format_1_file_gives_the_results_that_it_gave_when_saved(name):
    found = SPECIMENS[name].ask(covgeo.load(FOLDER / f"{name}.safetensors"))
    assert_allclose(found, np.load(FOLDER / f"{name}.npy"), rtol=1e-9)


@pytest.mark.parametrize("name", SPECIMENS)
@pytest.mark.slow
def test_saving_and_loading_changes_no_result(name, tmp_path):
    make, ask = SPECIMENS[name]
    fitted = make()
    covgeo.save(fitted, tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    assert type(loaded) is type(fitted)
    assert_array_equal(ask(loaded), ask(fitted))


def test_every_kind_has_a_specimen():
    assert set(KINDS) - set(SPECIMENS) == {"padim", "patch_mixture"}  # see tests/vision
    assert set(covgeo.estimators.__all__) <= {name for _, name in KINDS.values()}


@pytest.mark.parametrize("name", SPECIMENS)
def test_an_estimator_lists_every_fitted_attribute_among_its_fields(name):
    if hasattr(fitted := SPECIMENS[name].make(), "_fields"):
        assert {name for name in vars(fitted) if name.endswith("_")} <= set(fitted._fields.values())


def test_renaming_an_attribute_breaks_no_file(monkeypatch):
    from covgeo.estimators import Recenter

    monkeypatch.setitem(Recenter._fields, "groups_", "people_")
    assert covgeo.load(FOLDER / "recenter.safetensors").people_.tolist() == [
        "left",
        "rest",
        "right",
    ]


def test_an_older_version_is_migrated_and_a_newer_one_refused(monkeypatch, tmp_path):
    from covgeo.estimators import TraceRatioMetric

    def invert_the_ratio(state):
        return state | {"fitted": state["fitted"] | {"ratio_": 1 / state["fitted"]["ratio_"]}}

    migrations = [*getattr(TraceRatioMetric, "_migrations", ()), invert_the_ratio]
    ratio = covgeo.load(old := FOLDER / "trace_ratio_metric.safetensors").ratio_
    with monkeypatch.context() as next_release:
        next_release.setattr(TraceRatioMetric, "_migrations", migrations, raising=False)
        covgeo.save(covgeo.load(old), tmp_path / "new")
        assert covgeo.load(tmp_path / "new").ratio_ == 1 / ratio
    with pytest.raises(ValueError, match=f"newer covgeo .*metric of version {len(migrations) + 1}"):
        covgeo.load(tmp_path / "new")
