# Any Python can bootstrap uv, which finds or downloads the version in .python-version.
PYTHON ?= $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(VENV)-uv/bin/uv

# uv installs no bytecode, so without this every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(VENV)/.test
	$(BIN)/exemplax demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint $(VENV)/.onnx
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

$(UV):
	cd / && python3 -m venv $(abspath $(VENV))-uv  # in the checkout, pyenv would want .python-version
	$(VENV)-uv/bin/python -m pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --seed --python $(PYTHON) $(VENV)

# One stamp for each installed extra.
$(VENV)/.test $(VENV)/.lint $(VENV)/.onnx: $(VENV)/.%: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
