PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
WIRE := copac/common/wire
PROTOS ?= $(notdir $(wildcard proto/$(WIRE)/*.proto))

.PHONY: proto types

# mypy needs the sources in the shape that they are installed in.
tree:
	@rm -rf .build/tree && mkdir -p .build/tree/copac
	@ln -s $(addprefix $(CURDIR)/,$(wildcard copac/*) center common player) .build/tree/copac

types: tree
	cd .build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml

proto:
	@mkdir -p .build/proto
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto --python_out=.build/proto \
		--mypy_out=quiet:.build/proto $(addprefix $(WIRE)/,$(PROTOS))
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto --grpc_python_out=.build/proto \
		--mypy_grpc_out=quiet:.build/proto $(WIRE)/center.proto
	cp .build/proto/$(WIRE)/* common/wire/
