PYTHON ?= python3
BIN := .venv/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
RSCRIPT ?= $(if $(CONDA),.venv-r/bin/Rscript)

.PHONY: demo test lint docs examples bench

demo: .venv/.base
	$(BIN)/longmix demo

test: .venv/.test
	$(BIN)/pytest -q -rs -n 2 --dist loadfile

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

examples: .venv/.test
	$(BIN)/pytest -q -n 2 docs/examples.py

bench: .venv/.bench .venv-pymc/.peers $(filter .venv-r/%,$(RSCRIPT))
	$(BIN)/python benchmarks/everything.py --pymc .venv-pymc/bin/python --rscript "$(RSCRIPT)" \
		$(if $(DATA),--data "$(DATA)") $(ONLY)

.venv-pymc/.peers:
	$(PYTHON) -m venv .venv-pymc
	.venv-pymc/bin/pip install --quiet pymc nutpie
	touch $@

.venv-r/bin/Rscript:
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.venv-r" --override-channels --channel conda-forge \
		r-base r-lme4 r-glmmtmb r-nlme r-mmrm r-ordinal r-jsonlite

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
