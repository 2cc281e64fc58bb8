# On Windows, run this from Git Bash or MSYS2.
WINDOWS := $(filter Windows_NT,$(OS))
PYTHON ?= $(if $(WINDOWS),python,python3)
SCRIPTS := $(if $(WINDOWS),Scripts,bin)
BIN := .venv/$(SCRIPTS)
LOWEST := .venv-lowest
TESTS ?= -n 2 --dist worksteal -m "not full"
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
QUARTO := $(if $(shell command -v quarto),,.venv/quarto/bin/quarto)

.PHONY: setup edit check demo test test-all test-lowest lint export check-export papers lab benchmark site

setup: .venv/.dev

.venv/pyvenv.cfg $(LOWEST)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11, 4) else "dnntest needs Python 3.11.4 or later, not %s. Name another: make PYTHON=python3.12" % sys.version.split()[0])'
	$(PYTHON) -m venv $(@D)

.venv/.base: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing dnntest into .venv (PyTorch takes a few minutes)"
	$(PIP) --editable .
	@touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[dev]"
	@touch $@

demo: .venv/.base
	$(BIN)/dnntest run all --profile quick --out runs

test: setup
	$(BIN)/pytest $(TESTS)

test-all: setup $(QUARTO)
	$(BIN)/pytest -n 2 --dist worksteal --require-all

# Every "name>=version" in pyproject.toml is installed at just that version, in an environment of its own.
$(LOWEST)/.dev: pyproject.toml | $(LOWEST)/pyvenv.cfg
	sed -n '/^dependencies/,/^dev =/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | sed 's/"//g; s/\[.*\]//; s/>=/==/' > $(LOWEST)/pins.txt
	grep -E '^(nbdev|execnb|fastcore)==' constraints.txt >> $(LOWEST)/pins.txt
	$(LOWEST)/$(SCRIPTS)/python -m pip install --quiet --no-compile --constraint $(LOWEST)/pins.txt --editable ".[dev]"
	@touch $@

test-lowest: $(LOWEST)/.dev
	$(LOWEST)/$(SCRIPTS)/pytest $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One notebook as text: `make edit NB=core/suite`, change the file that it names, then `make check NB=core/suite`.
NOTEBOOK = $(firstword $(wildcard nbs/$(NB).ipynb $(NB).ipynb $(filter %.ipynb,$(NB))))
TEXT = .scratch/$(NOTEBOOK:.ipynb=.py)
NAMED = $(if $(NOTEBOOK),,$(error Name a notebook, as in: make $@ NB=core/suite))

edit: setup
	@$(NAMED)mkdir -p $(dir $(TEXT))
	@[ ! $(TEXT) -nt $(NOTEBOOK) ] || { echo "$(TEXT) has edits. Run make check, or delete it."; exit 1; }
	@$(BIN)/jupytext --quiet --to py:percent --output $(TEXT) $(NOTEBOOK) && touch -r $(NOTEBOOK) $(TEXT)
	@echo "Edit $(TEXT), then run: make check NB=$(NB)"

check: setup
	@$(NAMED)[ ! $(TEXT) -nt $(NOTEBOOK) ] || $(BIN)/jupytext --quiet --update --to ipynb --output $(NOTEBOOK) $(TEXT)
	@$(MAKE) --silent export
	$(BIN)/nbdev-test --save --n-workers 0 $(NOTEBOOK)
	@$(BIN)/nbdev-clean --fname $(NOTEBOOK) && rm -f $(TEXT)
	@$(MAKE) --silent lint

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

# Store the outputs of a quick run in the committed papers, and what the record says in the README.
papers: setup
	for paper in papers/*.ipynb; do DNNTEST_PROGRESS=off $(BIN)/jupyter execute --inplace $$paper || exit 1; done
	$(BIN)/nbdev-clean --fname papers
	$(BIN)/python website/picture.py
	$(BIN)/python website/summary.py

lab: setup
	$(BIN)/jupyter trust papers/*.ipynb
	$(BIN)/jupyter lab papers

benchmark: setup
	$(BIN)/python benchmarks

.venv/quarto/bin/quarto: | .venv/pyvenv.cfg
	@command -v micromamba >/dev/null || { echo "Install quarto (quarto.org), or micromamba, which fetches it."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/quarto --channel conda-forge quarto

site: setup $(QUARTO)
	$(BIN)/python website/build.py _site
