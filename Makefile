PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
FOLDERS := core envs routers experiment data_pipeline training eval serving cli configs
FILES := $(sort $(shell find $(FOLDERS) -type f -not -path '*/__pycache__/*'))

.PHONY: demo compare bench test lint install

demo: install
	$(BIN)/effort-router run demo

compare: install
	$(BIN)/pip install -q 'sentence-transformers>=5'
	$(BIN)/effort-router run compare

bench: install
	$(BIN)/python benchmarks/bench.py $(LOG)

# Tests start the package in dozens of processes. Where Python may not cache bytecode, each would compile it again.
test: install
	$(BIN)/python -m compileall -q build
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(addprefix -p effort_router.,$(FOLDERS))

# A strict editable install links each file, so it is redone whenever the list of files changes.
install: .venv/.dependencies-$(EXTRAS)
	@if [ "$$(cat .venv/.files 2>/dev/null)" != "$(FILES)" ] || [ ! -d build ]; then \
		$(BIN)/pip install -q --no-deps -e . --config-settings editable_mode=strict && echo "$(FILES)" > .venv/.files; \
	fi

# Without a GPU, torch goes in first at the release that the CPU recipes were measured on.
.venv/.dependencies-$(EXTRAS): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	command -v nvidia-smi >/dev/null || $(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[$(EXTRAS)]' --config-settings editable_mode=strict
	echo "$(FILES)" > .venv/.files
	touch $@
