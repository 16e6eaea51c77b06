# Every target sets up what it needs. uv comes from PATH, or else is installed under .tools/.
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

.PHONY: demo notebooks docs test lint installed setup

demo: setup
	$(BIN)/jaxprob demo --out demo

notebooks: .venv/.with-notebooks
	$(BIN)/jupytext --quiet --set-kernel python3 --sync notebooks/*.py
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks $(AS_ROOT)

docs: setup .venv/.with-docs
	$(BIN)/zensical build --clean --strict
	$(BIN)/python .ci/check_reference.py

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

installed: | $(UV)
	PATH="$(CURDIR)/.tools/bin:$$PATH" .ci/installed

setup: .venv/.with-dev

.venv/.with-%: pyproject.toml | $(UV)
	test -x $(BIN)/python || $(UV) venv .venv
	$(UV) pip install --python .venv --compile-bytecode --editable . --group $*
	touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
