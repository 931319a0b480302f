PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MOCK_VENV ?= .venv-mock
MOCK_BIN = $(MOCK_VENV)/bin
# Each target passes ARGS on, as in: make demo ARGS=--exit
ARGS ?=

.PHONY: demo quick test test-slow lint generate bench faults gpu-check mock-check wheelhouse

# As installing a wheel would. Where Python may not write bytecode, every start pays for it.
COMPILE = $(BIN)/python -m compileall -q app domain gpu_agent

demo: $(VENV)/.agent
	$(COMPILE)
	$(BIN)/kledger demo $(ARGS)

# A little of each layer: the rules, importing, the API, the audit, HTTP and one real kernel check.
QUICK = tests/domain tests/frozen/test_format_1.py tests/e2e/test_protocols.py \
	$(patsubst %,tests/app/test_%.py,evaluations ingest queries queue schema verdicts) \
	$(patsubst %,tests/app/audit/test_%.py,history receipts signed_results) \
	$(patsubst %,tests/app/importers/test_%.py,datasets saved_files timing_files) \
	tests/e2e/test_measure.py::test_wrong_candidate_exits_1_and_has_no_time_but_its_reference_has

# Under a minute, with no PostgreSQL or browser.
quick: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/pytest -k "not postgresql" $(QUICK) $(ARGS)

# The files with timing tests. Collecting all the others takes ten seconds.
TIMING = $(shell grep -rl --include='*.py' pytest.mark.timing tests)

# Many tests mostly wait, so two cores keep four workers busy. Tests that judge real measurements
# get the machine to themselves.
test: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/pytest -n 4 --dist worksteal -m "not (timing or slow or gpu)" $(ARGS)
	$(BIN)/pytest -m "timing and not (slow or gpu)" $(TIMING) $(ARGS)

test-slow: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/pytest -n 3 --dist worksteal -m "slow and not timing" $(ARGS)
	$(BIN)/pytest -m "slow and timing" $(TIMING) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/.dev
	$(BIN)/python -m kledger.api.schema > schema.graphql
	$(BIN)/python -m tests.reference_pages

bench: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/python -m benchmarks.bench $(ARGS)

faults: $(VENV)/.dev
	FAULT_KILLS=200 $(BIN)/pytest tests/faults --timeout 3600 --capture no $(ARGS)

gpu-check: $(VENV)/.dev
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Needs gcc and no GPU. The mock has an environment of its own, with a CUDA build of torch.
mock-check: $(MOCK_BIN)/on-mock
	$(MOCK_BIN)/python -m compileall -q app domain gpu_agent
	$(MOCK_BIN)/on-mock env GPU_CHECK_DEVICE=cuda:0 \
		pytest tests/mock_cuda tests/gpu_agent/test_on_a_gpu.py $(ARGS)

# For a host with torch and no network: this package, and all else that its agent extra needs.
wheelhouse: | $(BIN)/pip
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*(r for r in project["optional-dependencies"]["agent"] if not r.startswith("torch")), sep="\n")' \
		| $(BIN)/pip wheel --quiet --wheel-dir wheelhouse --requirement /dev/stdin . $(ARGS)

$(BIN)/pip $(MOCK_BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "KernelLedger needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.agent: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[agent]'
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[agent,dev]'
	touch $@ $(VENV)/.agent

$(MOCK_VENV)/.mock: pyproject.toml tests/mock_cuda/requirements.txt | $(MOCK_BIN)/pip
	$(MOCK_BIN)/pip install --quiet --requirement tests/mock_cuda/requirements.txt --editable '.[agent]'
	touch $@

$(MOCK_BIN)/on-mock: $(MOCK_VENV)/.mock $(wildcard $(addprefix tests/mock_cuda/,*.c *.h *.sh build.py))
	$(MOCK_BIN)/python tests/mock_cuda/build.py
