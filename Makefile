PYTHON ?= python3
VENV := .venv
ONEFLOW_VENV := .venv-oneflow
PIP := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint env oneflow-env

demo: $(VENV)/.demo
	$(VENV)/bin/stepprof run examples/periodic_stall.py

test: env oneflow-env
	@$(VENV)/bin/python -m compileall -q stepprof  # the tests start it hundreds of times
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal -ra $(PYTEST_ARGS)

lint: env
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

env: $(VENV)/.dev

oneflow-env:
	@scripts/oneflow-env $(ONEFLOW_VENV)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(PIP) --editable '.[torch]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/.demo
