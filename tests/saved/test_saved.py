import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved.specimens import FOLDER, SPECIMENS

import covgeo
from covgeo._files.states import KINDS


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_format_1_file_gives_the_results_that_it_gave_when_saved(name):
    found = SPECIMENS[name].ask(covgeo.load(FOLDER / f"{name}.safetensors"))
    assert_allclose(found, np.load(FOLDER / f"{name}.npy"), rtol=1e-9)


@pytest.mark.parametrize("name", SPECIMENS)
def test_saving_and_loading_changes_no_result(name, tmp_path):
    make, ask = SPECIMENS[name]
    fitted = make()
    covgeo.save(fitted, tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    assert type(loaded) is type(fitted)
    assert_array_equal(ask(loaded), ask(fitted))


def test_every_kind_has_a_specimen():
    assert set(KINDS) - set(SPECIMENS) == {
        "padim"
    }  # that one is with its backbone, in tests/vision
    assert set(covgeo.estimators.__all__) <= {name for _, name in KINDS.values()}
