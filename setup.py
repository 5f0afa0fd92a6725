"""Compiles the kernels into the package. All else is declared in pyproject.toml."""

import shutil
import sys
import sysconfig
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent / "src"))


class BuildWithKernels(build_py):
    def run(self) -> None:
        from covgeo._kernels import levels, objects

        package = Path(self.build_lib, "covgeo")
        shutil.rmtree(package, ignore_errors=True)  # what an earlier build left
        super().run()
        objects.build(objects.kernels(), list(levels.levels()))
        if self.editable_mode:  # which runs from the sources, where the kernels now are
            return
        folder = package / "_kernels" / objects.FOLDER.name
        folder.mkdir()
        for kernel in objects.kernels():
            for level in levels.levels():
                shutil.copy(objects.path(kernel, level), folder)


class Compiled(Distribution):
    """Its wheel is for one platform, and for every CPython from 3.11 on."""

    def has_ext_modules(self) -> bool:
        return True


# A free-threaded Python lays its objects out differently, so its wheel is for it alone.
STABLE_ABI = False if sysconfig.get_config_var("Py_GIL_DISABLED") else "cp311"

setup(
    cmdclass={"build_py": BuildWithKernels},
    distclass=Compiled,
    options={"bdist_wheel": {"py_limited_api": STABLE_ABI}},
)
