import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covgeo
from covgeo.covariance import Moments
from covgeo.estimators import OutlierDetector
from covgeo.mahalanobis import Mahalanobis

ROWS = np.random.default_rng(0).normal(size=(60, 3)) + np.arange(60)[:, None]
PARTS = np.split(ROWS, [5, 40])


@pytest.fixture
def merge(cli, tmp_path):
    def run(*objects):
        for index, saved in enumerate(objects):
            covgeo.save(saved, tmp_path / f"part{index}")
        return cli("merge", *sorted(tmp_path.iterdir()), "-o", tmp_path / "all", "--json")

    return run


def test_merged_moments_are_those_of_all_the_rows(merge, tmp_path):
    result = merge(Moments(), *(Moments().update(part) for part in PARTS))
    assert json.loads(result.stdout)["kind"] == "Moments"
    assert_allclose(covgeo.load(tmp_path / "all").covariance(), np.cov(ROWS.T), rtol=1e-12)


def test_merged_detectors_score_as_one_fitted_on_all_the_rows(merge, tmp_path):
    merge(*(OutlierDetector().fit(part) for part in PARTS))
    expected = OutlierDetector().fit(ROWS).distance(ROWS)
    assert_allclose(covgeo.load(tmp_path / "all").distance(ROWS), expected, rtol=1e-9)


def named(columns):
    return OutlierDetector().fit(pd.DataFrame(ROWS, columns=list(columns)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Moments().update(ROWS), named("abc")], "holds OutlierDetector, not Moments"),
        (lambda: [Moments().update(ROWS), Moments().update(ROWS[:, :2])], "part1 does not go"),
        (lambda: [named("abc"), named("abd")], "differ"),
        (lambda: [OutlierDetector(robust=True).fit(ROWS)] * 2, "cannot be merged"),
        (lambda: [Mahalanobis([0], [[1]])] * 2, "Only Moments"),
    ],
)
def test_what_does_not_merge_is_refused_and_nothing_is_written(merge, tmp_path, make, message):
    result = merge(*make())
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "all").exists()


def test_a_file_cannot_count_twice(cli, tmp_path):
    covgeo.save(Moments().update(ROWS), tmp_path / "a")
    assert "twice" in cli("merge", tmp_path / "a", tmp_path / "a", "-o", tmp_path / "b").stderr
