# `make demo` and `make test` install all that they need into .venv first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# A command to run everything that starts Ray under, such as a network sandbox.
WRAP ?=
PACKAGES := features models pipeline serving workflows
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-all lint install install-dev

demo: install
	$(WRAP) $(BIN)/rankline demo demo

test: install-dev
	$(WRAP) $(BIN)/pytest -q -m "not slow" --durations=15

test-all: install-dev
	infra/install-test-programs redis s3
	$(WRAP) $(BIN)/pytest -q --durations=15

# mypy cannot see through the packages' install names, so it runs beside a link named rankline.
lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && ln -s "$(CURDIR)" "$$folder/rankline" \
		&& cd "$$folder" && $(BIN)/mypy --config-file rankline/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" $(PACKAGES:%=-p rankline.%)
	$(BIN)/lint-imports --no-cache

install: $(VENV)/installed

install-dev: $(VENV)/installed-dev
	infra/install-test-programs redis

$(VENV)/installed: pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c infra/constraints.txt -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -q -c infra/constraints.txt -e ".[dev]"
	touch $@
