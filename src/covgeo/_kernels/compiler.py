"""From a kernel's source to an object file for each level. `objects.build` runs this as a program.

Numba translates a kernel to LLVM's language once, and LLVM optimises that for each level.
"""

import math
import sys
from importlib import import_module

from covgeo._kernels import objects
from covgeo._kernels.entry import ENTRY, with_entry
from covgeo._kernels.levels import llvm, machine


def object_code(source: str, level: str) -> bytes:
    module, target = llvm().parse_assembly(source), machine(level)
    for value in *module.functions, *module.global_variables:
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"  # so that a step leaves no copy once it is inlined
    tuning = llvm().create_pipeline_tuning_options(speed_level=3)
    passes = llvm().create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    for value in *module.functions, *module.global_variables:
        known = value.name.startswith(("llvm.", "Py")) or hasattr(math, value.name)
        if (value.is_declaration and not known) or value.name.startswith("numba.dynamic"):
            raise TypeError(f"A kernel cannot use {value.name}, which lives in Numba's process.")
    return target.emit_object(module)


def main(levels: str, *kernels: str) -> None:
    # Named before the sources are imported, so that a later edit makes them stale.
    files = {k: {level: objects.path(k, level) for level in levels.split(",")} for k in kernels}
    for name in kernels:
        module, function = name.split(".")
        source = with_entry(getattr(import_module(f"covgeo._kernels.{module}"), function))
        for level, file in files[name].items():
            if not objects.read(file):
                objects.write(file, object_code(source, level))


if __name__ == "__main__":
    main(*sys.argv[1:])
