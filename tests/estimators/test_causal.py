"""A causal filter bank, on whole signals and on pieces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from covgeo.estimators import FilterBank

BANDS = [(8, 12), (16, 24)]


def test_a_causal_bank_is_scipys_filter_from_its_steady_state(rng):
    X = 100 + rng.standard_normal((1, 1, 300))
    for band, found in zip(BANDS, FilterBank(BANDS, 128, causal=True).transform(X)[0], strict=True):
        sos = signal.butter(4, band, "bandpass", fs=128, output="sos")
        expected, _ = signal.sosfilt(sos, X[0, 0], zi=X[0, 0, 0] * signal.sosfilt_zi(sos))
        assert_allclose(found, expected, atol=1e-10)


def test_chunks_of_any_size_give_the_whole_signal(rng):
    X, bank = rng.standard_normal((300, 3)), FilterBank(BANDS, 128, causal=True)
    live = bank.stream()
    pieces = [live.update(chunk) for chunk in np.split(X, [0, 1, 2, 2, 50, 299])]
    assert_array_equal(np.concatenate(pieces), bank.transform(X.T[None])[0].T)


def test_a_refused_chunk_leaves_the_stream_as_it_was(rng):
    X, bank = rng.standard_normal((20, 3)), FilterBank(BANDS, 128, causal=True)
    (live := bank.stream()).update(X[:10])
    for bad, cause in (X[10:].T, "chunk.T"), (X * np.nan, "NaN"):
        with pytest.raises(ValueError, match=cause):
            live.update(bad)
    assert_array_equal(live.update(X[10:]), bank.stream().update(X)[10:])


def test_a_bank_that_also_filters_backward_refuses_to_stream():
    with pytest.raises(ValueError, match="causal=True"):
        FilterBank(BANDS, 128).stream()
