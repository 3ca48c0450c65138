# Each target makes .venv and installs what it needs. ARGS is passed on to its command.

PYTHON ?= python3
SUITE ?= networks
X86_TARGETS ?= avx2 sse2
BIN := .venv/bin
KERNEL_TESTS := tests/ops/nn tests/ops/cv/test_vision_operators.py \
    tests/backends/test_primitive_templates.py

# ONNX Runtime, an oracle in the tests, reports its use unless told not to.
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-x86 test-arm test-oclgrind test-intel test-wine test-apps test-installs \
    lint bench clean

demo: .venv/has-demo
	$(BIN)/foveal demo $(ARGS)

test: .venv/has-test
	$(BIN)/pytest -n 2 $(ARGS)

# The operators again, as lesser x86-64 processors run them.
test-x86: .venv/has-test
	for target in $(X86_TARGETS); do \
	    FOVEAL_CPU_TARGET=$$target $(BIN)/pytest -q -n 2 -k cpu $(KERNEL_TESTS) $(ARGS) || exit; \
	done

test-arm: .venv/has-pip
	bash .ci/check-arm

test-oclgrind: .venv/has-test
	bash .ci/oclgrind $(ARGS)

test-intel: .venv/has-test
	bash .ci/check-intel $(ARGS)

test-wine: .venv/has-pip
	bash .ci/check-wine $(ARGS)

test-apps:
	bash .ci/check-apps $(ARGS)

test-installs:
	bash .ci/check-installs

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(SUITE) $(ARGS)

clean:
	rm -rf .venv dist .*_cache

# Dependency groups need pip 25.1.
.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

.venv/has-demo: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --editable ".[demo]"
	touch $@

.venv/has-%: pyproject.toml .venv/has-pip
	$(BIN)/python -m pip install --quiet --editable . --group $*
	touch $@
