"""Kernels are compiled ahead of time, checked on the way in, and never run stale."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covgeo._kernels import levels, objects
from covgeo._kernels.loading import load, workspace

WITHOUT_NUMBA = "raise ImportError('Numba is not installed')"
COMPOSE = """
import sys, numpy as np
from covgeo._kernels.loading import load, workspace
out = np.empty((1, 1, 1))
load("eigen.compose")(np.ones((1, 1, 1)), np.full((1, 1), 3.0), out, workspace(1))
print(out.item(), "numba" in sys.modules)
"""


@pytest.fixture
def checkout(tmp_path):
    """A copy of the kernels' folder, with one kernel compiled."""
    load("eigen.compose")
    folder = tmp_path / "covgeo" / "_kernels"
    shutil.copytree(objects.SOURCES, folder, ignore=shutil.ignore_patterns("__pyc*", "compiled"))
    (folder.parent / "__init__.py").touch()
    (folder / "compiled").mkdir()
    shutil.copy(objects.path("eigen.compose", levels.chosen()), folder / "compiled")
    return folder


def start(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout.parents[1]), "NUMBA_DISABLE_JIT": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", COMPOSE], env=environment, **pipes)


def edit(file, old, new):
    source = file.read_text("utf-8")
    assert old in source
    file.write_text(source.replace(old, new), "utf-8")


def test_a_built_kernel_needs_no_numba_and_outlives_edits_to_other_kernels(checkout):
    (checkout.parents[1] / "numba.py").write_text(WITHOUT_NUMBA)
    edit(checkout / "jacobi.py", "_MOST_SWEEPS = 60", "_MOST_SWEEPS = 61")
    assert start(checkout).communicate() == ("3.0 False\n", "")


@pytest.mark.slow
def test_processes_that_meet_an_edited_step_at_once_all_run_the_new_code(checkout):
    edit(checkout / "layout.py", "i] = packed[row(i) + j]", "i] = 2.0 * packed[row(i) + j]")
    for process in [start(checkout), start(checkout)]:
        assert process.communicate()[0] == "6.0 False\n"
    assert len(list((checkout / "compiled").iterdir())) == 2
    assert start(checkout).communicate() == ("6.0 False\n", "")


@pytest.mark.parametrize("fault", ["edited", "empty", "one bit"])
@pytest.mark.slow
def test_without_numba_a_stale_or_damaged_kernel_is_refused(fault, checkout):
    (checkout.parents[1] / "numba.py").write_text(WITHOUT_NUMBA)
    (file,) = (checkout / "compiled").iterdir()
    if fault == "edited":
        edit(checkout / "tridiagonal.py", "1e-280", "1e-281")
    else:
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(b"" if fault == "empty" else content)
    printed, errors = start(checkout).communicate()
    assert not printed
    assert "Install covgeo again" in errors.splitlines()[-1]


def test_the_name_of_a_file_covers_every_module_that_its_kernel_imports():
    """`objects.path` finds imports by a pattern, so a kernel must write them in no other way."""
    for file in objects.SOURCES.glob("*.py"):
        imported = set()
        for node in ast.walk(ast.parse(source := file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = "covgeo." * getattr(node, "level", 0) + getattr(node, "module", "")
                names = (f"{start}.{each.name}".strip(".").split(".") for each in node.names)
                imported |= {tuple(name[1:3]) for name in names if name[0] == "covgeo"}
        found = {("_kernels", name.decode()) for name in objects._IMPORT.findall(source)}
        assert imported == found, file.name


def test_kernels_outlive_an_update_of_the_system(monkeypatch):
    paths = set()
    for triple in "arm64-apple-darwin23.4.0", "arm64-apple-darwin24.1.0":
        monkeypatch.setattr(levels.llvm(), "get_process_triple", lambda triple=triple: triple)
        paths.add(objects.path("eigen.compose", "baseline"))
    assert len(paths) == 1


def test_the_build_and_the_tests_use_one_version_of_numba():
    root = Path(__file__).parents[2]
    requires = tomllib.loads((root / "pyproject.toml").read_text())["build-system"]["requires"]
    (pin,) = (each for each in requires if each.startswith("numba=="))
    assert pin in (root / "requirements-test.txt").read_text().split()


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "out",
    [
        np.empty((1, 2, 2), np.float32),
        np.empty((1, 2, 2), np.int64),
        np.empty((1, 2, 2), np.dtype(float).newbyteorder()),
        np.empty((1, 2, 2)).mT,
        np.empty((2, 2)),
        read_only(np.empty((1, 2, 2))),
        [[[0.0, 0.0], [0.0, 0.0]]],
        None,
    ],
)
def test_a_kernel_refuses_an_array_of_another_kind(out):
    with pytest.raises(TypeError, match=r"compose.* must be"):
        load("eigen.compose")(np.eye(2)[None], np.ones((1, 2)), out, workspace(2))


def test_a_kernel_reads_unaligned_and_read_only_arrays_and_keeps_no_reference():
    bases = np.frombuffer(b"." + np.eye(2).tobytes(), offset=1).reshape(1, 2, 2)
    out = np.empty((1, 2, 2))
    before = sys.getrefcount(bases), sys.getrefcount(out)
    load("eigen.compose")(bases, np.array([[2.0, 3.0]]), out, workspace(2))
    assert_array_equal(out, [[[2, 0], [0, 3]]])
    assert (sys.getrefcount(bases), sys.getrefcount(out)) == before


@pytest.mark.parametrize(
    ("lacking", "expected"), [("sha", "avx512"), ("avx512vl", "avx2"), ("fma", "baseline")]
)
def test_the_best_level_is_the_first_whose_features_are_all_there(lacking, expected, monkeypatch):
    features = dict.fromkeys(levels._LEVELS["x86_64"]["avx512"].features.split(), True)
    monkeypatch.setattr(levels.llvm(), "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    monkeypatch.setattr(levels.llvm(), "get_host_cpu_features", lambda: features | {lacking: False})
    monkeypatch.delenv("COVGEO_SIMD", raising=False)
    assert levels.chosen.__wrapped__() == expected
    if expected != "avx512":
        monkeypatch.setenv("COVGEO_SIMD", "avx512")
        with pytest.raises(ValueError, match=f"runs only {expected}"):
            levels.chosen.__wrapped__()
