PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/installed

.PHONY: demo test test-oldest fuzz lint docs bench install-check clean

demo: $(READY)
	$(MAKE) -f examples/demo/Makefile MVA=$(BIN)/mva PYTHON=$(BIN)/python OUT=build/demo

test: $(READY)
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal $(ARGS)

test-oldest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[all]'
	$(BIN)/uv pip install --quiet --python .venv-oldest hypothesis jsonschema matplotlib playwright psutil pytest-xdist
	touch .venv-oldest/installed
	$(MAKE) test VENV=.venv-oldest

fuzz: $(READY)
	$(BIN)/python tools/fuzz.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python tools/reference.py > docs/reference.md

# Needs the public data sets in DATA; docs/benchmarks.md lists them.
DATA ?= ../shared/data
bench: $(READY) .venv-peers/installed
	$(BIN)/python benchmarks/run.py --data $(DATA) --peers .venv-peers $(ARGS)

install-check: $(READY)
	bash tools/install-check.sh $(BIN)/python

clean:
	rm -rf build

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
