# Every target sets up what it needs. uv comes from PATH, or else is installed under .tools/.
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/jaxprob demo --out demo

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.synced

.venv/.synced: pyproject.toml | $(UV)
	$(UV) sync --all-extras --inexact --compile-bytecode
	touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
