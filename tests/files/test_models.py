import json
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.exceptions import NotFittedError

import covgeo
from covgeo import estimators
from covgeo._files import models
from covgeo._files.states import KINDS
from covgeo.covariance import Moments
from covgeo.estimators import OutlierDetector


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def moments(rng, path):
    moments = Moments().update(rng.normal(size=(20, 3)))
    covgeo.save(moments, path)
    return moments


def holding(value):
    estimator = OutlierDetector().fit(np.random.default_rng(0).normal(size=(9, 2)))
    estimator.extra_ = value
    return estimator


def reloaded(value, path):
    covgeo.save(holding(value), path)
    return covgeo.load(path).extra_


def rewrite(path, **changes):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() | changes
    arrays = {name: array.copy() for name, array in load_file(path).items()}
    save_file(arrays, path, metadata | {"crc32": models._checksum(metadata["object"], arrays)})


def test_every_estimator_has_a_kind():
    assert {name for module, name in KINDS.values() if module == "estimators"} == set(
        estimators.__all__
    )


GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "array",
    [
        GRID.T,
        GRID[::-1, :, ::2],
        np.broadcast_to(GRID[0, 0], (3, 4)),
        GRID.astype(">f4"),
        GRID.astype(np.uint8),
        GRID > 5,
        (GRID + 1j / (1 + GRID)).T,
        np.array(1 - 2j, np.complex64),
        GRID[:0],
        np.array(np.inf),
        np.array([["cat", "温度"]]),
        np.array(["cat", 1, 2.5, None], object),
        np.array(["2024-01-31", "NaT"], "datetime64[D]"),
    ],
)
def test_arrays_come_back_equal_whatever_their_type_and_strides(array, path):
    found = reloaded(array, path)
    assert_array_equal(found, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert found.flags.writeable


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, -0.0, float("inf"), float("nan"), "é"],
        (np.float32(0.1), np.float64(2), np.int64(3), np.str_("a"), np.True_),
        {"type": "array", "value": ((), [])},
        {"a.b": np.ones(1), "a": {"b": np.zeros(1)}},
    ],
)
def test_plain_values_keep_their_types(value, path):
    assert repr(reloaded(value, path)) == repr(value)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int64"])
@pytest.mark.slow
def test_tensors_come_back_as_tensors_on_the_cpu(dtype, device, path):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(GRID, dtype=getattr(torch, dtype), device=device).mT
    torch.testing.assert_close(reloaded(tensor, path), tensor.cpu(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "source",
    [
        np.random.RandomState(1),
        np.random.RandomState(np.random.SFC64(1)),
        np.random.default_rng(1),
        np.random.Generator(np.random.Philox(1)),
    ],
)
def test_a_random_source_goes_on_where_it_was(source, path):
    source.normal()
    assert_array_equal(reloaded(source, path).normal(size=5), source.normal(size=5))


def test_loaded_moments_go_on_updating(moments, path, rng):
    batch = rng.normal(size=(5, 3))
    loaded = covgeo.load(path).update(batch)
    assert_array_equal(loaded.covariance(), moments.update(batch).covariance())


def test_a_loaded_detector_goes_on_updating(path, rng):
    first, second = rng.normal(size=(2, 30, 3))
    detector = OutlierDetector().fit(first)
    covgeo.save(detector, path)
    assert_array_equal(
        covgeo.load(path).partial_fit(second).score_samples(first),
        detector.partial_fit(second).score_samples(first),
    )


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(moments, path):
    class Mine(Moments):
        pass

    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"outlier_detector\.fitted\.extra_\.1, which is a Mine"):
        covgeo.save(holding([0, Mine()]), path)
    with pytest.raises(TypeError, match=r"an array of \|S1"):
        covgeo.save(holding(np.array([b"a"])), path)
    with pytest.raises(TypeError, match="Cannot save a Mine"):
        covgeo.save(Mine(), path)
    with pytest.raises(NotFittedError):
        covgeo.save(OutlierDetector(), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_saved_file_has_the_usual_permissions(moments, path):
    other = path.with_name("other")
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode


def test_a_file_cut_anywhere_is_refused(moments, path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            covgeo.load(path)


def test_a_flipped_bit_anywhere_is_refused(moments, path):
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not written by|newer"):
            covgeo.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(pickle.dumps(Moments())),
        lambda path: path.write_text("heat,load\n1,2\n"),
        lambda path: save_file({"weight": GRID}, path),
        lambda path: save_file({"weight": GRID}, path, {"format": "pt"}),
    ],
)
def test_a_foreign_file_is_called_one(write, path):
    write(path)
    with pytest.raises(ValueError, match=r"was not written by covgeo\.save"):
        covgeo.load(path)


def test_a_newer_format_asks_for_an_upgrade(moments, path):
    rewrite(path, covgeo_format="2")
    with pytest.raises(ValueError, match=r"newer covgeo \(it has format 2.*Upgrade"):
        covgeo.load(path)


def test_an_unknown_kind_is_refused_and_never_imported(moments, path):
    rewrite(path, object=json.dumps({"type": "colorsys", "value": None}))
    sys.modules.pop("colorsys", None)
    with pytest.raises(ValueError, match=r"newer covgeo \(it holds a colorsys"):
        covgeo.load(path)
    assert "colorsys" not in sys.modules


def test_a_missing_file_raises_the_usual_error(path):
    with pytest.raises(FileNotFoundError):
        covgeo.load(path)
