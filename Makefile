PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cuda lint bench bench-upanet16

demo: $(VENV)/.product
	$(BIN)/nas-attn search quickstart
	$(BIN)/nas-attn export studies/quickstart --out exports/quickstart

test: $(VENV)/.development
	$(BIN)/pytest -q -n 2 --dist loadfile

test-cuda: $(VENV)/.development
	$(BIN)/pytest -q -m cuda

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PHOTOGRAPHS=folder adds a pretrained ResNet-18 on a folder of classes.
bench: $(VENV)/.development
	$(BIN)/python benchmarks/throughput.py $(if $(PHOTOGRAPHS),--photographs "$(PHOTOGRAPHS)")
	$(BIN)/python benchmarks/throughput.py --without-bf16 $(if $(PHOTOGRAPHS),--photographs "$(PHOTOGRAPHS)")
	$(BIN)/python benchmarks/attention_speed.py
	$(BIN)/python benchmarks/end_to_end.py
	$(BIN)/python benchmarks/cluster.py --parts start slots
	$(BIN)/python benchmarks/reading.py

bench-upanet16: $(VENV)/.product
	$(BIN)/nas-attn train upanets --with-validation

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
