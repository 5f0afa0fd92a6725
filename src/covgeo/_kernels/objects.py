"""Compiled kernels on disk: a file for each kernel and level, named after all that went into it.

An installed package holds them all. In a checkout, an edit changes the names of the kernels that
it touches, so a stale file is never found.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from covgeo._kernels.levels import architecture

SOURCES = Path(__file__).parent
FOLDER = SOURCES / "compiled"

_IMPORT = re.compile(rb"^from covgeo\._kernels(?:\.| import )(\w+)", re.MULTILINE)
_KERNEL = re.compile(r"^@Kernel\ndef (\w+)", re.MULTILINE)


def kernels() -> list[str]:
    """Each kernel as "module.function". Importing the modules would import Numba."""
    files = sorted(SOURCES.glob("*.py"))
    return [f"{f.stem}.{name}" for f in files for name in _KERNEL.findall(f.read_text("utf-8"))]


def path(kernel: str, level: str) -> Path:
    """The name covers the platform, the compiler, and all that the kernel's module imports."""
    key = hashlib.sha256(f"{sys.platform} {architecture()} {object.__basicsize__}".encode())
    modules = ["compiler", kernel.partition(".")[0]]
    for module in modules:  # which grows
        key.update(source := (SOURCES / f"{module}.py").read_bytes())
        modules += sorted({name.decode() for name in _IMPORT.findall(source)} - set(modules))
    return FOLDER / f"{kernel}-{level}-{key.hexdigest()[:16]}.kernel"


def read(file: Path) -> bytes | None:
    """The object code, or None if it is missing or damaged."""
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    return content[32:] if content[:32] == hashlib.sha256(content[32:]).digest() else None


def write(file: Path, code: bytes) -> None:
    """Whole or not at all, since other processes may be reading it, or writing the same."""
    file.parent.mkdir(exist_ok=True)
    draft = file.with_suffix(f".{os.urandom(6).hex()}")
    try:
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def build(kernels: Iterable[str], levels: list[str]) -> None:
    """Compile whichever of these kernels lack a sound file, in a child process."""
    stale = [name for name in kernels if not all(read(path(name, level)) for level in levels)]
    if not stale:
        return
    print(f"Compiling {', '.join(stale)} for {', '.join(levels)}", file=sys.stderr, flush=True)
    environment = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_"}
    environment["NUMBA_OPT"] = "0"  # Numba would optimise for this processor, and not for a level
    environment["PYTHONPATH"] = os.pathsep.join([str(SOURCES.parents[1]), *sys.path])
    command = [sys.executable, "-BPm", "covgeo._kernels.compiler", ",".join(levels), *stale]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise RuntimeError(
            f"{done.stderr.decode(errors='replace')}\nThe kernel {stale[0]} is missing, damaged or "
            "older than its source, and compiling failed as shown above. Install covgeo again, "
            "or in a checkout run: pip install -r requirements-dev.txt"
        )
