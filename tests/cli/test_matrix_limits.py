"""A small file that would fill the memory is refused before it is unpacked."""

import gzip
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy
from recorders import save_v73, write_edf
from scipy.io import savemat


def declared(shape):
    """An archive whose array has only its header, so that loading it would be another error."""
    with zipfile.ZipFile("a.npz", "w") as archive, archive.open("covs.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return ["a.npz"]


def struct_of_zeros(name):
    savemat(name, {"EEG": {"data": np.zeros((2, 2, 2**19))}}, do_compression=True, appendmat=False)
    return [name]


def unwritten_hdf5():
    save_v73("a.mat", {"s": {"y": np.ones(3)}})
    with pytest.importorskip("h5py").File("a.mat", "a") as file:
        file["s"].create_dataset("covs", (30, 30, 10**6), "f8", chunks=True)
    return ["a.mat"]


def zipped_zeros():
    with gzip.open("a_raw.fif.gz", "wb") as file:
        file.write(bytes(2**21))
    return ["a_raw.fif.gz"]


def many_channels(shape):
    np.savez("a.npz", epochs=np.ones(shape, "i1"))
    return ["a.npz", "--axes=trials,channels,times"]


def one_fast_channel():
    """MNE would resample every other channel to its rate."""
    channels = {"E0": np.ones(4 * 10**6)} | {f"E{k}": np.ones(4) for k in range(1, 600)}
    write_edf("a.edf", channels, 10**6, [(0, 1, "a")])
    return ["a.edf", "--event=a"]


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: declared((4_000_000, 3, 3)), "the limit is 1,000,000 trials"),
        (lambda: declared((100_000, 20, 20)), "100 times the size of the file"),
        (lambda: struct_of_zeros("a.mat"), "100 times the size of the file"),
        (lambda: struct_of_zeros("a.set"), "100 times the size of the file"),
        (unwritten_hdf5, "100 times the size of the file"),
        (zipped_zeros, "100 times the size of the file"),
        (lambda: many_channels((2, 5000, 2)), "4,096 rows in each"),
        (lambda: many_channels((100, 4000, 2)), "1,000,000,000 entries in all"),
        (one_fast_channel, "The limit is 2,000,000,000 values"),
    ],
)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_by_name(write, words, cli, tmp_path, monkeypatch):
    mne = pytest.importorskip("mne")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("covgeo._files.members._HARMLESS", 2**20)  # to keep the files quick
    arguments = write()
    cli("cluster", *arguments, "-k2")  # or its imports would be traced
    tracemalloc.start()
    refused = cli("cluster", *arguments, "-k2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused.exit_code == 1 and words in refused.stderr
    if write is one_fast_channel and not mne.utils.check_version("mne", "1.13"):
        pytest.xfail("Older MNE reserves the whole array on opening, though it never touches it.")
    assert peak < 50e6
