PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick test-oldest test-windows test-arm lint docs bench

demo: .venv/installed
	$(BIN)/covgeo classify

test-quick: SELECTION := -m "not slow"
test test-quick: .venv/installed-dev
	$(BIN)/python -c "import covgeo; covgeo.precompile()"
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 $(SELECTION)

# Each ">=" of pyproject.toml becomes "==", but for torch, whose other builds are gigabytes of CUDA,
# and llvmlite, which the tests' Numba pins.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^dependencies/,/^.project.scripts/p' pyproject.toml | grep -oE '[][a-z0-9,-]+>=[0-9.]+' \
		| sed 's/\[.*\]//; s/>=/==/; /^torch=/d; /^llvmlite=/d' > .venv-oldest/floors.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/floors.txt -r requirements-test.txt
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest -q -n 2

test-windows test-arm: test-%:
	PYTHON=$(PYTHON) bash tests/platforms/emulate.sh $*

docs: .venv/installed-dev
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	set -e; for script in benchmarks/bench_*.py; do $(BIN)/python $$script; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(wildcard src/covgeo/_kernels/*.py) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml requirements-dev.txt requirements-test.txt | $(BIN)/pip
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@ .venv/installed
