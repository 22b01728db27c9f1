PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --build-constraint constraints.txt

# The locked versions are those for one release of Python, so any other is refused before pip starts.
REQUIRED_VERSION := $(shell cat .python-version)
HAS_VENV := $(wildcard .venv/pyvenv.cfg)
INTERPRETER := $(if $(HAS_VENV),$(BIN)/python,$(PYTHON))
ACTUAL_VERSION := $(shell $(INTERPRETER) -c "import sys; print('%d.%d' % sys.version_info[:2])" 2>/dev/null)
ifneq ($(ACTUAL_VERSION),$(REQUIRED_VERSION))
$(error dncm needs Python $(REQUIRED_VERSION), but $(INTERPRETER) $(if $(ACTUAL_VERSION),is $(ACTUAL_VERSION),does not run). \
$(if $(HAS_VENV),Delete .venv and run make again,Run make with PYTHON=python$(REQUIRED_VERSION)))
endif

.PHONY: demo docs reference test

demo: .venv/installed
	$(BIN)/dncm demo

# --strict ignores Griffe's warnings about docstrings, so the output is searched for those.
docs: .venv/installed-dev
	output=$$($(BIN)/zensical build --strict --clean 2>&1); status=$$?; printf '%s\n' "$$output"; \
	[ $$status = 0 ] && ! printf '%s\n' "$$output" | grep -q '^griffe:'

reference: .venv/installed
	$(BIN)/python scripts/write_catalogue.py

test: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@
