VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
# cobra requires pandas < 3, so its tests run in an environment of their own.
FLUX_VENV := $(VENV)-flux
FLUX_PANDAS := pandas==2.3.3

PYTHON_VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 14))' 2>/dev/null),True)
$(error metbench needs Python 3.14 or later, but $(PYTHON) is $(or $(PYTHON_VERSION),not available). Use make PYTHON=/path/to/python3.14)
endif
# The binary dependencies of anndata and cobra have builds for 3.14 only.
IS_3_14 := $(filter 3.14,$(PYTHON_VERSION))

.PHONY: benchmark test lint docs results constraints

benchmark: $(VENV)/.installed
	$(BIN)/metbench run

test: $(VENV)/.installed-dev $(if $(IS_3_14),$(FLUX_VENV)/.installed)
	$(if $(IS_3_14),$(FLUX_VENV)/bin/pytest -q tests/harness/downstream/test_flux*.py)
	$(BIN)/pytest -n auto --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

results: $(VENV)/.installed
	$(BIN)/python benchmarks/results.py

# Pins the latest release of every package. The override keeps cobra from holding pandas back.
constraints: $(VENV)/.python-$(PYTHON_VERSION)
	echo 'pandas>=3' | $(BIN)/uv pip compile pyproject.toml --quiet --upgrade --universal \
		--python-version 3.14 --all-extras --group dev --group install --overrides - \
		--no-annotate --custom-compile-command 'make constraints' --output-file constraints.txt

# uv compiles no bytecode at installation, so Python must be free to cache what it compiles.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/uv pip install --quiet --editable

# An environment of another Python version is replaced.
$(VENV)/.python-$(PYTHON_VERSION):
	test -x $(BIN)/pip$(PYTHON_VERSION) || $(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/.python-$(PYTHON_VERSION)
	$(INSTALL) . --python $(VENV) --constraints constraints.txt
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt $(VENV)/.python-$(PYTHON_VERSION)
	$(INSTALL) '.[analyses]' $(if $(IS_3_14),--editable '.[anndata]') --group dev \
		--python $(VENV) --constraints constraints.txt
	touch $@ $(VENV)/.installed

$(FLUX_VENV)/.installed: pyproject.toml constraints.txt $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLUX_VENV)
	sed 's/^pandas==.*/$(FLUX_PANDAS)/' constraints.txt > $(FLUX_VENV)/constraints.txt
	$(INSTALL) '.[flux]' --group test --python $(FLUX_VENV) --constraints $(FLUX_VENV)/constraints.txt
	touch $@
