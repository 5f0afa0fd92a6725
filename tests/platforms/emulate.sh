#!/usr/bin/env bash
# Install covgeo on another platform, emulated on x86-64 Linux, and test it there.
#   emulate.sh windows|arm [arguments of pytest]
# CONTRIBUTING.md lists the programs that this needs. What it downloads is kept in build/.
set -euo pipefail
cd "$(dirname "$0")/../.."
platform=$1 && shift
home=$PWD/build/$platform
unset PYTHONPATH

case $platform in
windows)
  packages=(--platform win-64)
  wheels=(--platform win_amd64 --target "$home/python/Lib/site-packages" colorama tzdata)
  export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
  complete() {
    # Wine 8 lacks this library, from which all that is written in Rust takes random numbers.
    x86_64-w64-mingw32-gcc -shared -o "$home/python/bcryptprimitives.dll" -x c - <<'C'
#include <windows.h>
#include <ntsecapi.h>
BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
C
  }
  # Python under Wine cannot use a file as a standard stream, so give it pipes.
  emulated() { true | wine "$home/python/python.exe" "$@" 2>&1 | cat; }
  ;;
arm)
  packages=(--platform linux-aarch64 libstdcxx)
  wheels=(--target "$home/python/lib/python3.11/site-packages")
  wheels+=(--platform=manylinux{2014,_2_{24..34}}_aarch64)
  complete() {
    # Python takes this script for its own executable, so its child processes are emulated too.
    cat >"$home/python/bin/emulated" <<SH
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$home/python/lib" \\
  -0 "\$0" "$home/python/bin/python3.11" "\$@"
SH
    chmod +x "$home/python/bin/emulated"
  }
  emulated() { "$home/python/bin/emulated" "$@"; }
  ;;
*) echo "Name windows or arm, not $platform." >&2 && exit 2 ;;
esac

mkdir -p "$home"
"${PYTHON:=python3}" - >"$home/wanted.txt" <<'PY'
import pathlib, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
print("pip", "pytest", "mpmath", "pyriemann==0.12", sep="\n")
PY
if ! cmp -s "$home/wanted.txt" "$home/installed.txt"; then
  rm -rf "$home/python"
  micromamba create -qy -p "$home/python" -c conda-forge "${packages[@]}" python=3.11
  "$PYTHON" -m pip install -q --no-warn-conflicts --python-version 3.11 --only-binary :all: \
    "${wheels[@]}" -r "$home/wanted.txt"
  complete
  cp "$home/wanted.txt" "$home/installed.txt"
fi

emulated -m pip install -q --no-index --no-deps --no-build-isolation --force-reinstall \
  --no-warn-script-location .
[ $# -gt 0 ] || set -- tests/kernels tests/spd/test_truth.py tests/platforms/jobs.py
emulated -m pytest -q -p no:cacheprovider "$@"
