PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
QUARTO := $(if $(shell command -v quarto),,.venv/quarto/bin/quarto)

.PHONY: setup demo test test-all lint export check-export papers lab benchmark site

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing dnntest into .venv (PyTorch takes a few minutes)"
	$(PIP) --editable .
	@touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[dev]"
	@touch $@

demo: .venv/.base
	$(BIN)/dnntest run all --profile quick --out runs

test: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not full"

test-all: setup $(QUARTO)
	$(BIN)/pytest -n 2 --dist worksteal --require-all

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# nbdev keeps the module of a deleted notebook, so every module is deleted first.
export: setup
	$(BIN)/ruff format --quiet nbs papers
	$(BIN)/nbdev-clean --fname nbs
	$(BIN)/nbdev-clean --fname papers
	find dnntest -name '*.py' -delete
	$(BIN)/nbdev-export
	$(BIN)/ruff format --quiet dnntest

check-export: export
	@changed=$$(git diff --name-only -- dnntest nbs papers; git ls-files --others --exclude-standard dnntest); \
	if [ -n "$$changed" ]; then echo "Run 'make export' and commit:"; echo "$$changed"; exit 1; fi

# Store the outputs of a quick run in the committed papers.
papers: setup
	for paper in papers/*.ipynb; do DNNTEST_PROGRESS=off $(BIN)/jupyter execute --inplace $$paper || exit 1; done
	$(BIN)/nbdev-clean --fname papers
	$(BIN)/python website/picture.py

lab: setup
	$(BIN)/jupyter lab papers

benchmark: setup
	$(BIN)/python benchmarks

.venv/quarto/bin/quarto: | $(BIN)/python
	@command -v micromamba >/dev/null || { echo "Install quarto (quarto.org), or micromamba, which fetches it."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/quarto --channel conda-forge quarto

site: setup $(QUARTO)
	$(BIN)/python website/build.py _site
