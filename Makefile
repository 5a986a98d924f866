# Each target does its own set-up. PYTHON is the interpreter that .venv is made from.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
NATIVE := $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: install demo test test-slow lint format sanitize check-macos check-runtime benchmark wheel clean

install: .venv/dev

demo: .venv/package
	@cat examples/sentences.en
	@echo
	@$(BIN)/cover-fast translate examples/sentences.en

# Two processes share the cores, so their idle threads must sleep.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest -m "not slow" -n 2 --dist worksteal -p no:benchmark

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(NATIVE)

sanitize: install
	scripts/sanitize.sh

check-macos: install
	scripts/check_macos.sh

check-runtime: install
	scripts/check_runtime.sh

benchmark: install
	$(BIN)/pytest benchmarks/

wheel:
	PYTHON=$(PYTHON) scripts/build_wheel.sh

clean:
	rm -rf .venv build dist cover_fast/*.so *.egg-info

# The build's tools go into .venv, because an isolated build would download a second torch.
.venv/tools: constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch numpy ninja pybind11 "setuptools>=77"
	touch $@

.venv/package: .venv/tools pyproject.toml setup.py $(filter csrc/%,$(NATIVE))
	$(BIN)/pip install --quiet -c constraints.txt --no-build-isolation -e .
	touch $@

.venv/dev: .venv/package
	$(BIN)/python -c 'import tomllib; \
	    print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["dev"], sep="\n")' \
	    > $@.txt
	$(BIN)/pip install --quiet -c constraints.txt -r $@.txt
	touch $@
