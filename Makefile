PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
OLD_RAY ?= $(abspath $(VENV))/old-ray

.PHONY: demo test test-cuda test-old-ray lint bench bench-upanet16

demo: $(VENV)/.product
	$(BIN)/nas-attn search quickstart
	$(BIN)/nas-attn export studies/quickstart --out exports/quickstart

test: $(VENV)/.development
	$(BIN)/pytest -q -n 2 --dist loadfile

test-cuda: $(VENV)/.development
	$(BIN)/pytest -q -m cuda

# The oldest Ray that can be joined, and the oldest that a search starts by itself. Neither has a build for Python 3.14.
test-old-ray: $(OLD_RAY)/2.49.0/ray $(OLD_RAY)/2.54.0/ray
	PYTHONPATH=$(OLD_RAY)/2.49.0:$(CURDIR) $(BIN)/pytest -q tests/runners/test_cluster.py tests/runners/test_ray_versions.py
	PYTHONPATH=$(OLD_RAY)/2.54.0:$(CURDIR) $(BIN)/pytest -q tests/runners/test_private_ray.py tests/runners/test_mishaps.py

$(OLD_RAY)/%/ray: | $(VENV)/.development
	$(BIN)/pip install --quiet --no-deps --target $(@D) ray==$*

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PHOTOGRAPHS=folder adds a pretrained ResNet-18 on a folder of classes.
bench: $(VENV)/.development
	$(BIN)/python benchmarks/throughput.py $(if $(PHOTOGRAPHS),--photographs "$(PHOTOGRAPHS)")
	$(BIN)/python benchmarks/attention_speed.py
	$(BIN)/python benchmarks/end_to_end.py
	$(BIN)/python benchmarks/cluster.py --parts start slots
	$(BIN)/python benchmarks/reading.py

bench-upanet16: $(VENV)/.product
	$(BIN)/nas-attn train upanets --with-validation

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[local]'
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
