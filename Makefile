PYTHON ?= python3
WORKERS := 2
VENV := .venv
ONEFLOW_VENV := .venv-oneflow
PIP := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
PYTEST = $(VENV)/bin/python -m pytest --numprocesses $(WORKERS) --dist worksteal -ra

.PHONY: demo test test-quick test-slow smoke recordings lint env oneflow-env test-env

demo: $(VENV)/.demo
	$(VENV)/bin/stepprof run examples/periodic_stall.py

test: test-env
	$(PYTEST) -m 'not slow' $(PYTEST_ARGS)

test-quick: env
	$(VENV)/bin/python -m pytest --no-processes -m 'not slow' -ra $(PYTEST_ARGS)

test-slow: test-env
	$(PYTEST) -m slow $(PYTEST_ARGS)

# Records what the tests replay. ONLY takes names, groups or `stale`, as in ONLY='host/drift ranks'.
recordings: test-env
	$(VENV)/bin/python -m tests.replay.record $(ONLY)

# The tests start stepprof hundreds of times, in several Pythons that may not write bytecode.
test-env: env oneflow-env
	@for python in $(VENV)/bin/python $(ONEFLOW_VENV)/bin/python build/python3*/bin/python; do \
	  [ ! -x $$python ] || $$python -m compileall -q stepprof models || exit; \
	done

# The newest Python and the oldest PyTorch, each in an environment of several GB.
smoke:
	scripts/smoke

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
