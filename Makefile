PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench profile fuzz conformance

demo: .venv/.plain
	$(BIN)/shardwire report notebooks/data/xla/gpu_step/before
	$(BIN)/shardwire diff notebooks/data/xla/gpu_step/before notebooks/data/xla/gpu_step/after --max-growth 0

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/pytest benchmarks

profile: .venv/.dev
	$(BIN)/python -m benchmarks.profile $(PROFILE)

fuzz: .venv/.dev
	$(BIN)/python -m tests.fuzz $(FUZZ)

conformance: .venv/.dev
	tests/conformance/run $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
