PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONFIG ?= configs/example1.yaml
FIGURES := figure1 figure2 figure3

.PHONY: run test test-sb3 soundness allowances lint figures $(FIGURES) figure-ranks bench sample-sizes

run: $(VENV)/.installed
	$(BIN)/returnci run $(CONFIG)

# Many tests start the command anew, which is slow without bytecode.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q returnci
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

# Stable-Baselines3 brings torch, which is large, so it gets an environment of its own.
test-sb3: .venv-sb3/.installed
	OMP_NUM_THREADS=1 .venv-sb3/bin/pytest tests/formats/test_sb3.py

soundness: $(VENV)/.dev
	CHAINS=2500 $(BIN)/pytest --numprocesses auto tests/law/test_enumeration.py tests/law/test_engines.py tests/law/test_levels.py tests/law/test_schedules.py
	CHAINS=2500 $(BIN)/pytest --numprocesses auto tests/optimizer/test_by_levels.py
	REWARDS=200 $(BIN)/pytest -s tests/law/test_random_rewards.py
	SCHEDULES=1500 $(BIN)/pytest --numprocesses auto tests/pipeline/test_contract_time.py
	CHAINS=1000 $(BIN)/pytest --numprocesses auto tests/pipeline/test_contract_risk.py
	EXPRESSIONS=300 $(BIN)/pytest --numprocesses auto tests/bounds/test_distribution.py
	TREES=1000 $(BIN)/pytest --numprocesses auto tests/optimizer/test_whole_tree.py
	RATE_MODELS=200 $(BIN)/pytest -s tests/systems/test_rates.py tests/systems/test_discounted_rates.py
	GATES=1 $(BIN)/pytest -s tests/pipeline/test_contract_sequential.py
	SCENARIO_MODELS=200 DRAWS=full $(BIN)/pytest --numprocesses auto tests/systems/test_scenarios.py tests/samples/test_draws.py
	LOGS=500 $(BIN)/pytest tests/optimizer/test_from_log.py
	LOGS=500 $(BIN)/pytest -s tests/samples/test_data_coverage.py
	COMPARISONS=full $(BIN)/pytest --numprocesses auto tests/samples/test_differences.py

allowances: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.allowances $(ONLY)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

figures: $(FIGURES) figure-ranks

figure-ranks: $(VENV)/.installed
	$(BIN)/returnci fit configs/four_rooms.yaml

$(FIGURES): $(VENV)/.installed
	$(BIN)/python -m paper $@

sample-sizes: $(VENV)/.installed
	$(BIN)/python -m benchmarks.sample_sizes

# The peers get an environment of their own, so the product never depends on them.
bench: .venv-bench/.installed
	OPENBLAS_NUM_THREADS=1 .venv-bench/bin/python -m benchmarks $(ONLY)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[gymnasium]"
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-sb3/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-sb3
	.venv-sb3/bin/pip install --quiet --editable ".[sb3]" hypothesis pytest
	touch $@

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable ".[gymnasium]" -r benchmarks/requirements.txt
	touch $@
