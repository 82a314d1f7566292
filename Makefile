PYTHON ?= python3
TRACE ?= examples/synthetic_finetuning.json.gz
BIN := .venv/bin

ifeq ($(shell command -v uv),)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
else
INSTALL := uv pip install --quiet --python $(BIN)/python
endif
# Without bytecode, importing the dependencies takes seconds wherever Python may not write it.
# pip would compile on one core, and also large folders that nothing here imports.
COMPILE := $(BIN)/python -W ignore -m compileall -q -j0 -x '/(tests|pip|mypyc|matplotlib|fontTools)/' src .venv/lib

.PHONY: demo setup test lint accuracy speed

demo: .venv/.core
	@$(BIN)/overlace analyze "$(TRACE)"

setup:
	@$(MAKE) --no-print-directory -j2 .venv/.system .venv/.extras

# The demo compiles the simulator, once for all workers, while mypy has the other core.
test: setup
	@$(MAKE) --no-print-directory -j2 lint demo
	$(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: fuzz
FUZZ_SECONDS ?= 600
fuzz: setup
	$(BIN)/python -m tests.formats.fuzz $(FUZZ_SECONDS)

# Builds HEAD into dist/, and uses it in empty environments. Name the oldest Python first.
.PHONY: package
PYTHONS ?= $(PYTHON)
package: $(BIN)/python
	$(INSTALL) uv
	$(BIN)/python -m tests.installed $(PYTHONS)

accuracy: setup
	$(BIN)/python -m benchmarks.accuracy

speed: setup
	$(BIN)/python -m benchmarks.speed.analyze_large
	$(BIN)/python -m benchmarks.speed.nsys_large
	$(BIN)/python -m benchmarks.speed.first_run
	$(BIN)/python -m benchmarks.speed.simulator
	$(BIN)/python -m benchmarks.speed.schedule
	$(BIN)/python -m benchmarks.speed.kernel_many
	$(BIN)/python -m benchmarks.speed.record_overhead
	$(BIN)/python -m benchmarks.speed.nested
	$(BIN)/python -m benchmarks.speed.many_ranks
	$(BIN)/python -m benchmarks.speed.many_streams
	$(BIN)/python -m benchmarks.speed.export
	$(BIN)/python -m benchmarks.speed.report_large

# A GPU node's own Python runs the campaign. A rehearsal gets an environment like a node's.
.PHONY: campaign wheels unpack
NODE_PYTHON ?= 3.12
NODE_PROCESSOR ?= x86_64
TORCH ?= 2.11.0
REHEARSAL := .venv/campaign-torch$(TORCH)
REHEARSING := $(filter-out 0,$(REHEARSE))

campaign: $(if $(REHEARSING),$(REHEARSAL)/.ready)
	$(if $(REHEARSING),$(REHEARSAL)/bin/python,$(PYTHON)) -m benchmarks.campaign \
		$(if $(REHEARSING),--rehearse) $(if $(PARTS),--parts "$(PARTS)") \
		$(if $(CAMPAIGN_SECONDS),--seconds $(CAMPAIGN_SECONDS))

wheels:
	$(PYTHON) -m benchmarks.campaign.wheels --python $(NODE_PYTHON) --processor $(NODE_PROCESSOR)

unpack:
	$(PYTHON) -m benchmarks.campaign.unpack $(ARCHIVE)

$(REHEARSAL)/.ready: benchmarks/campaign/requirements-node.txt benchmarks/campaign/requirements.txt
	$(PYTHON) -m venv --clear $(REHEARSAL)
	$(REHEARSAL)/bin/python -m pip install --quiet torch==$(TORCH) -r $<
	$(REHEARSAL)/bin/python -m benchmarks.campaign.wheels
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Elsewhere, the tests that need one of these skip and say why. PoCL's wheel is too old for new CPUs.
SYSTEM_PACKAGES := chromium otf2-tools opencl-c-headers ocl-icd-opencl-dev pocl-opencl-icd
.venv/.system: Makefile | $(BIN)/python
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1 || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			$(SYSTEM_PACKAGES) >/dev/null; }; \
	else echo "Some tests need these, by Debian's names: $(SYSTEM_PACKAGES)"; fi
	@touch $@

.venv/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	@$(COMPILE)
	@touch $@

.venv/.extras: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@$(COMPILE)
	@touch $@ .venv/.core
