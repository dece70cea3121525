PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
READY_TO_TEST := $(VENV)/.installed-test
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

# PyPI's torch for Linux brings about 3 GB of CUDA, so a machine with no NVIDIA card asks PyTorch's
# own index for the CPU build. Where pip is set up with other sources, it keeps to those.
# Set TORCH_INDEX to choose the index yourself, or to nothing for pip's usual one.
TORCH_INDEX ?= $$(test "$$(uname)" = Linux && ! nvidia-smi -L >/dev/null 2>&1 \
	&& ! $(BIN)/pip config list | grep -E 'index|find-links' >/dev/null \
	&& echo https://download.pytorch.org/whl/cpu)

.PHONY: demo test check lab setup lock samples

demo: $(READY)
	$(BIN)/vtlib run demo --jobs 2

test: $(READY_TO_TEST)
	$(MAKE) --no-print-directory check RUN="$(BIN)/python -m"

# The same checks in whichever environment is active, such as conda's.
RUN ?= python -m
check:
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	OMP_NUM_THREADS=1 $(RUN) pytest -n 2 --dist loadfile --no-loadscope-reorder -ra

# Serve the whole project, so that outputs/ and params/ can be opened too.
lab: $(READY)
	$(BIN)/jupyter lab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks

setup: $(READY_TO_TEST)

# The executed tour and the sample report that are kept in outputs/. Both are simulated.
samples: $(READY)
	PATH="$(BIN):$$PATH" VTLIB_QUIET=1 papermill notebooks/00_tour.ipynb outputs/tour.ipynb
	$(BIN)/vtlib audit --use traffic --set commuters=true --set n_vehicles=320 --set weeks=2 \
	  --no-map --jobs 2 --out out/sample
	cp out/sample/report.html outputs/sample_report.html

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@index="$(TORCH_INDEX)"; test -z "$$index" \
	  || $(INSTALL) --no-deps --retries 1 --index-url "$$index" torch \
	  || echo "No torch could be had from $$index. Taking the usual one, which is larger."
	$(INSTALL) --editable .
	touch $@

$(READY_TO_TEST): $(READY)
	$(INSTALL) --editable ".[test]"
	touch $@

# Pin whatever is installed. A local tag such as +cpu would not install elsewhere.
lock:
	{ echo "# The versions that make installs. Written by make lock."; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > requirements.lock
