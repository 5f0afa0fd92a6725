"""The instruction sets that kernels are built for, and the choice among them."""

import os
from functools import cache
from typing import Any, NamedTuple

# LLVM splits a vector of lanes into registers: one AVX-512, two AVX2 or four NEON. Under AVX2, four
# lanes would spill fewer registers, but leave too little to do while a division or a root waits.
WIDTH = 8


class Level(NamedTuple):
    cpu: str  # LLVM's name for the least processor that has it
    features: str = ""  # what a processor must report


_AVX2 = "avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_LEVELS = {  # by architecture, the best first
    "x86_64": {
        "avx512": Level("x86-64-v4", f"{_AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"),
        "avx2": Level("x86-64-v3", _AVX2),
        "baseline": Level("x86-64"),
    }
}


@cache
def llvm() -> Any:
    """LLVM, which takes too long to import for a program that runs no kernel."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def architecture() -> str:
    """The start of LLVM's triple. The rest varies with llvmlite's build and macOS's version."""
    return llvm().get_process_triple().partition("-")[0]


def levels() -> dict[str, Level]:
    """Those of this architecture. Arm has only a baseline, of which NEON is a part."""
    return _LEVELS.get(architecture(), {"baseline": Level("generic")})


def supported() -> list[str]:
    """The levels that this processor and its operating system can run, the best first."""
    present = llvm().get_host_cpu_features()
    return [name for name, each in levels().items() if all(map(present.get, each.features.split()))]


@cache
def chosen() -> str:
    """The best level, unless the environment names another."""
    names = supported()
    name = os.environ.get("COVGEO_SIMD") or names[0]
    if name not in names:
        raise ValueError(
            f"COVGEO_SIMD is {name!r}, but this processor runs only {', '.join(names)}. "
            "Name one of those, or unset it."
        )
    return name


def machine(level: str) -> Any:
    target = llvm().Target.from_triple(llvm().get_process_triple())
    return target.create_target_machine(cpu=levels()[level].cpu, opt=3, jit=True)
