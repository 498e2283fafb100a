PYTHON ?= python3
BIN := .venv/bin
MODEL := models/spoken_digits/spoken_digits.onnx
# Without a C compiler, the demo checks and times the LLVM back end alone.
BACK_ENDS := $(if $(shell command -v $(firstword $(CC))),--emit c) --emit llvm
# Arm's tools pin a NumPy and a flatbuffers that TensorFlow refuses, so they have an environment of their own.
TOSA_TOOLS ?= .venv/tosa-tools/bin

.PHONY: demo firmware tosa-tools test lint docs benchmarks clean

demo: .venv/installed
	$(BIN)/tosa-convert $(MODEL) --streaming --emit c --emit lus -o build/spoken_digits
	$(BIN)/tosa-convert check $(MODEL) --streaming $(BACK_ENDS)
	$(BIN)/tosa-convert bench $(MODEL) --streaming $(BACK_ENDS)

firmware: .venv/installed
	$(MAKE) -C models/spoken_digits/firmware BUILD=../../../build/firmware TOSA_CONVERT=../../../$(BIN)/tosa-convert

tosa-tools: $(TOSA_TOOLS)/tosa_verify

test: .venv/installed-test $(TOSA_TOOLS)/tosa_verify
	TOSA_TOOLS=$(abspath $(TOSA_TOOLS)) $(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m frontends.catalog docs/formats.md
	$(BIN)/python -m converter.options.manual docs/usage.md

benchmarks: .venv/installed-benchmarks .venv/rivals/installed
	$(BIN)/python -m benchmarks $(BENCHMARK_FLAGS)

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/tosa-tools/bin/tosa_verify: | .venv/installed
	$(PYTHON) -m venv .venv/tosa-tools
	.venv/tosa-tools/bin/pip install --quiet tosa-tools==2026.11.0

.venv/rivals/installed: benchmarks/requirements.txt | .venv/installed
	$(PYTHON) -m venv .venv/rivals
	.venv/rivals/bin/pip install --quiet -r $<
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
