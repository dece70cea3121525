PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test check lab setup lock

demo: $(READY)
	$(BIN)/vtlib run demo --jobs 2

test: $(READY)
	$(MAKE) --no-print-directory check RUN="$(BIN)/python -m"

# The same checks in whichever environment is active, such as conda's.
RUN ?= python -m
check:
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	OMP_NUM_THREADS=1 $(RUN) pytest -n 2 --dist loadfile -ra

lab: $(READY)
	$(BIN)/jupyter lab notebooks

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[test]"
	touch $@

# Pin whatever is installed. A local tag such as +cpu would not install elsewhere.
lock:
	{ echo "# The versions that make installs. Written by make lock."; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > requirements.lock
