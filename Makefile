PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q
# An editable install has no bytecode, and under PYTHONDONTWRITEBYTECODE would never get any.
COMPILE := $(BIN)/python -m compileall -q copac center common player
WIRE := copac/common/wire
LOWEST := .build/lowest

.PHONY: demo test test-slow test-system test-lowest check lint types imports proto proto-check tree \
	bench audit reproduce pins stored

demo: .venv/.installed
	$(BIN)/copac demo

test: .venv/.developing
	$(PYTEST) -n 2

test-slow: .venv/.developing
	$(PYTEST) -n 2 -m "slow and not system"

test-system: .venv/.developing
	$(PYTEST) -m system -rs

# Installs the lowest version of each dependency that pyproject.toml allows, and runs each kind of job.
test-lowest:
	rm -rf $(LOWEST) && $(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install -q --no-compile -r $(LOWEST)/pins.txt -e .
	cd $(LOWEST) && export PATH=$$PWD/bin:$$PATH XDG_DATA_HOME=$$PWD/data PYTHONDONTWRITEBYTECODE= && set -e; \
		copac demo --out demo; \
		copac predict demo/relay/shared.json demo/data/west.csv > predictions.csv; \
		copac evaluate demo/relay/shared.json demo/data/*.csv --label disease --out evaluate; \
		copac describe demo/data/*.csv --by disease --out describe; \
		copac regression demo/data/*.csv --label disease --family logistic --out regression; \
		copac certs init certs --host localhost

check: lint types imports proto-check

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/buf lint

types: tree
	cd .build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy

imports: tree
	cd .build/tree && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

# The checkers need the sources in the shape that they are installed in.
tree: .venv/.developing
	@rm -rf .build/tree && mkdir -p .build/tree/copac
	@for part in copac/* center common player; do ln -s ../../../$$part .build/tree/copac/; done

define generate
	@rm -rf .build/proto && mkdir -p .build/proto
	@PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto --python_out=.build/proto \
		--mypy_out=quiet:.build/proto proto/$(WIRE)/*.proto
	@PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto --grpc_python_out=.build/proto \
		--mypy_grpc_out=quiet:.build/proto proto/$(WIRE)/center.proto
endef

proto: .venv/.developing
	$(BIN)/python -m copac.common.settings.proto > proto/$(WIRE)/settings.proto
	$(generate)
	cp .build/proto/$(WIRE)/* common/wire/

proto-check: .venv/.developing
	$(BIN)/python -m copac.common.settings.proto | diff - proto/$(WIRE)/settings.proto
	$(generate)
	diff -r -x __init__.py -x __pycache__ .build/proto/$(WIRE) common/wire

bench: .venv/.developing
	$(COMPILE)
	$(BIN)/python -m benchmarks.bench $(FOLDER)
	$(BIN)/python -m benchmarks.accuracy $(FOLDER)
	test -n "$(FOLDER)" || $(BIN)/python -m benchmarks.commands

audit: .venv/.developing
	test -d .build/audit || $(BIN)/python -m pip install -q --no-deps --target .build/audit interpret-core
	PYTHONPATH=.build/audit $(BIN)/python -m benchmarks.audit $(CASES)

reproduce: .venv/.developing
	$(BIN)/python -m benchmarks.reproduce

stored: .venv/.developing
	$(BIN)/python -m tests.stored.make $(VERSION)

pins:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -q -o constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	$(COMPILE)
	@touch $@

.venv/.developing: .venv/.installed
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	@touch $@
