# `make env INSTALLER=pip` uses venv and pip even where conda, mamba or micromamba is present.
INSTALLER ?= $(or $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool)))),pip)
PYTHON ?= $(or $(shell command -v python3.11),python3)
BIN := .venv/bin
READY := .venv/.ready
# It comes with environment.yml. With INSTALLER=pip, it has to be on the PATH.
BIOME = $(or $(wildcard $(BIN)/biome),$(shell command -v biome),@echo "NOT LINTED, for want of Biome:")
LIGER := .venv/liger
FLA := .venv/fla
HELION := .venv/helion
# Isolated runs keep Numba's compiles here. If the other processes do too, each loop is compiled once.
export NUMBA_CACHE_DIR ?= $(or $(TILESCOPE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tilescope)/numba
# A package with its version, as environment.yml states it.
pinned = $(shell grep -o '$(1)[<=][=0-9.]*' environment.yml)

.PHONY: env notebooks lab quick test bytecode test-notebooks test-python test-slow lint bench bench-gpu explain explain-released fuzz generated libraries conformance

env: $(READY)

$(BIN)/python:
ifeq ($(INSTALLER),pip)
	$(PYTHON) -m venv .venv
else ifeq ($(notdir $(INSTALLER)),micromamba)
	$(INSTALLER) create --yes --quiet --prefix "$(CURDIR)/.venv" --file environment.yml || { rm -rf .venv; false; }
else
	$(INSTALLER) env create --quiet --prefix "$(CURDIR)/.venv" --file environment.yml < /dev/null || { rm -rf .venv; false; }
endif

# With pip, a CPU build of torch comes from PyTorch's own index. If that is out of reach, the default index serves.
# That build asks for another Triton, so ours is installed last.
$(READY): environment.yml pyproject.toml | $(BIN)/python
	$(BIN)/python -c "import torch" 2> /dev/null \
		|| $(BIN)/python -m pip install --quiet --retries 0 --timeout 15 --no-deps torch==2.13.0 \
			--index-url https://download.pytorch.org/whl/cpu \
		|| $(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet "$(call pinned,numpy)" --editable ".[dev]"
	$(BIN)/python -m pip install --quiet "$(call pinned,triton)"
	touch $@

notebooks: $(READY)
	$(BIN)/tilescope verify

# Containers run as root, which Jupyter refuses unless told.
lab: $(READY)
	$(BIN)/jupyter lab notebooks $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIOME) check helpers/tilescope/render/live

# The tests start hundreds of processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the package anew.
bytecode: $(READY)
	$(BIN)/python -m compileall -q helpers/tilescope

quick: bytecode
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m quick

# The two run side by side, since the notebooks mostly use one core.
test: lint
	$(MAKE) --jobs 2 --keep-going test-notebooks test-python

# They go to build/outputs, so that testing leaves the committed outputs/ alone.
test-notebooks: bytecode
	$(BIN)/tilescope verify --output build/outputs
	$(BIN)/pytest --quiet -m pages tests/project/test_notebooks.py tests/render/test_live.py

test-python: bytecode
	$(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10 -m "not slow and not pages"

# Some of these compare a notebook under other parameters with its page in build/outputs.
test-slow: test-notebooks
	$(BIN)/pytest --numprocesses 2 -m slow

bench: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/defaults.py

# TRITONBENCH is a checkout of TritonBench. This needs a GPU, and compute-sanitizer.
bench-gpu: $(READY)
	$(if $(TRITONBENCH),,$(error give TRITONBENCH=path, a checkout of TritonBench))
	$(BIN)/python benchmarks/against_memcheck.py "$(TRITONBENCH)/data/TritonBench_G_v1" $(BENCH_FLAGS)

explain: $(READY)
	$(BIN)/python benchmarks/wrong_answers.py

explain-released: $(READY)
	$(BIN)/python benchmarks/released_bugs/score.py

fuzz: $(READY)
	$(BIN)/python benchmarks/latent.py

generated: $(READY)
	$(BIN)/python benchmarks/generated.py

# TRITON_CHECKOUT is Triton's source, at the installed release.
conformance: $(READY)
	$(if $(TRITON_CHECKOUT),,$(error give TRITON_CHECKOUT=path, a checkout of Triton 3.6))
	$(BIN)/python benchmarks/conformance.py "$(TRITON_CHECKOUT)" $(CONFORMANCE_FLAGS)

$(LIGER): | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ liger-kernel==0.8.7

$(FLA): | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ fla-core==0.6.2 einops==0.8.2

# Helion 1.6.1 cannot be imported in Python 3.11.
$(HELION): | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ helion==1.5.2

libraries: $(READY) $(LIGER) $(FLA) $(HELION)
	PYTHONPATH=$(LIGER):$(FLA):$(HELION)$${PYTHONPATH:+:$$PYTHONPATH} $(BIN)/pytest --tilescope --numprocesses 2 benchmarks/libraries
