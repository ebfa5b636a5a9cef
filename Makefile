PYTHON ?= python3
BIN := .venv/bin
DEMO := configs/finetune/finetune_shapes_2-2.py configs/ykd/ykd_shapes_2-2.py configs/retain/retain_shapes_2-2.py

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/mim run mmcis download shapes
	$(BIN)/mim run mmcis compare $(DEMO) --work-dir work_dirs/demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile $(PYTEST_ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mim finds configs and tools through the install, so a new one calls for another.
.venv/installed: pyproject.toml hatch_build.py model-index.yml tools $(wildcard configs/*/ configs/*/*/ configs/*/metafile.yml)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[lite,dev]'
	touch $@
