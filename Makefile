PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 4

.PHONY: demo test quick lint docs bench simulate drift generate peers

demo: .venv/.runtime
	@$(BIN)/python examples/demo/demo.py

test: peers
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

# What needs no Node, database or browser, and starts few processes.
SLOW := examples function history/test_programs.py local/test_dev.py local/test_reload.py \
	product/test_init.py projects simulation test_docs.py

quick: .venv/.dev
	QUICK=1 $(BIN)/pytest -n 2 --dist loadfile $(SLOW:%=--ignore tests/%) $(ARGS)

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/fedify-netlify generate --check

# The manual, as a searchable site in .site/. A broken link fails it.
docs: .venv/.dev
	$(BIN)/zensical build --strict --clean

# ONLY=ordering runs benchmarks/bench_ordering.py alone.
bench: peers
	$(BIN)/python -m benchmarks $(ONLY)

simulate: .venv/.dev
	$(BIN)/python -m tests.simulation $(ARGS)
	$(BIN)/python -m tests.simulation.jobs
	$(BIN)/python -m tests.history

drift: peers
	$(BIN)/python -m tests.drift $(ARGS)

generate: .venv/.dev
	$(BIN)/fedify-netlify generate

# Node, Chromium, and the JavaScript software that the tests run against.
peers: .venv/.dev
	$(BIN)/python -m tests.support.node
	$(BIN)/python -m tests.support.chromium

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[delivery]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.runtime
