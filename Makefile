# Each target sets up what it needs, in a virtual environment of its own. `make demo PYTHON=python3.13`
# chooses the interpreter.
PYTHON ?= python3
BIN := .venv/bin
CUDA_EXTRA := $(if $(shell command -v nvidia-smi),[cuda])

# The installed ROCm, or else the folder that `make rocm` fills with conda-forge's hiprtc.
OWN_ROCM := $(HOME)/.cache/cubejit-rocm
export ROCM_PATH ?= $(or $(wildcard /opt/rocm),$(OWN_ROCM))
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-amd rocm lint bench

demo: .venv-demo/installed
	.venv-demo/bin/cubejit demo

test: .venv/installed
	$(PYTEST)

test-amd: .venv/installed rocm
	$(PYTEST) --amd

rocm: $(ROCM_PATH)/lib/libhiprtc.so

$(OWN_ROCM)/lib/libhiprtc.so:
	micromamba create --yes --quiet --prefix $(OWN_ROCM) --channel conda-forge hip-runtime-amd=6.3

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports --no-logo

bench: .venv/installed-bench
	$(BIN)/cubejit bench --device cpu --table cpu --table small
	$(BIN)/python benchmarks/cpu_kernels.py
	$(BIN)/python benchmarks/math_functions.py
	$(BIN)/python benchmarks/launch.py cpu
	$(BIN)/python benchmarks/operations.py --device cpu
	$(BIN)/python benchmarks/simulator.py

# $(call install,EXTRAS) installs the project into the environment that holds the target.
define install
$(PYTHON) -m venv $(@D)
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(1)'
$(@D)/bin/python -m compileall -q src
@touch $@
endef

.venv-demo/installed: pyproject.toml
	$(call install,$(CUDA_EXTRA))

.venv/installed: pyproject.toml
	$(call install,[dev])

.venv/installed-bench: .venv/installed
	$(call install,[bench])
