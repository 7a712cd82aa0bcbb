# Most targets first set up .venv and bring the build up to date. docs/install.md has the options.
PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
RELEASES ?= $(shell cat build_support/releases.txt)
# A first build is fastest as a unity build. CMake remembers the choice.
UNITY ?= $(if $(wildcard build/CMakeCache.txt),,ON)

# Values reach the shell as variables, so that no character in a path is special.
export VENV
override TEXT := $(value TEXT)
export TEXT
# ccache then serves one clone from the build of another.
export CCACHE_BASEDIR = $(CURDIR)
bin = "$$VENV"/bin
python = $(bin)/python
# A file's tests stay in one process, since they share fixtures. ARGS=-n0 runs all in one.
pytest = $(python) -m pytest --numprocesses=2 --dist=loadfile

.PHONY: help environment build demo test test-all test-releases record compare show lint format bench clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 20

# An environment that the caller names is used as it is.
ifeq ($(VENV),.venv)
environment: .venv/ready
else
environment:
	@test -x $(python) || { echo "VENV is '$$VENV', which has no bin/python." >&2; exit 1; }
endif

.venv/ready: pyproject.toml setup.py
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(python) -c 'from build_support.target_torch import find; exit(not find())' \
	  || $(python) -m pip install '$(TORCH)'
	AMPDEV_SKIP_BUILD=1 $(python) -m pip install --editable '.[dev]'
	touch $@

build: environment ## compile the library into torch_ampdev/
	@export PATH="$$(cd $(bin) && pwd):$$PATH" && jobs=$$(python -m build_support.jobs) && \
	cmake -S . -B build -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$$(command -v python)" \
	  -DCMAKE_MAKE_PROGRAM="$$(command -v ninja)" $(UNITY:%=-DAMPDEV_UNITY=%) \
	  $(CMAKE_ARGS) >/dev/null && \
	cmake --build build --parallel "$$jobs"

demo: build ## train a small GPT in mixed precision; TEXT=path names the text
	@$(python) -m examples.demo $${TEXT:+"--text=$$TEXT"} $(ARGS)

test: build ## run the tests, less the slow ones
	$(pytest) -m "not slow" $(ARGS)

test-all: build ## run every test
	$(pytest) $(ARGS)

test-releases: environment ## smoke-test HEAD on each torch in RELEASES, and leave wheels in dist/
	@UV=$(bin)/uv PYTHON='$(PYTHON)' bash .ci/test-releases $(RELEASES)

record: ## on a real GPU, write that card's recordings; it needs torch and no build
	@PYTHONPATH=test $(PYTHON) -m fidelity record $(ARGS)

compare: build ## print where the device differs from a card's recordings
	@PYTHONPATH=test $(python) -m fidelity compare $(ARGS)

show: environment ## print what the card did in the recorded cases that ARGS picks
	@PYTHONPATH=test $(python) -m fidelity show $(ARGS)

bench: build ## measure speed against its targets; ARGS=--record updates the docs
	@$(python) -m benchmarks $(ARGS)

cpp_files = find csrc include third_party test examples benchmarks \
  \( -name '*.cpp' -o -name '*.h' \) -not -path '*/build/*'

lint: environment ## check style and types
	$(bin)/ruff check .
	$(bin)/ruff format --check .
	$(python) -m mypy
	$(cpp_files) -exec $(bin)/clang-format --dry-run --Werror {} +

format: environment ## fix the style
	$(bin)/ruff check --fix-only .
	$(bin)/ruff format .
	$(cpp_files) -exec $(bin)/clang-format -i {} +

clean: ## remove what the build made, and keep .venv
	rm -rf build build-*/ dist torch_ampdev/_built_for.py torch_ampdev/*.so \
	  torch_ampdev/include torch_ampdev/lib torch_ampdev/share
