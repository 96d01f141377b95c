# Each target installs its dependencies into a virtual environment in this directory.
PYTHON ?= python3
export TAGREC_DATA_DIR ?= $(CURDIR)/data

SOURCES := pyproject.toml meson.build $(shell find tagrec_cli configs -type f -not -name '*.pyc')
BIN := .venv/bin
TAGREC := $(BIN)/tagrec

.PHONY: demo test lint pytest docs benchmarks bench bench-sweep compare compare-ours clean
.PHONY: reproduce reproduce-bprt reproduce-wtagmf reproduce-context reproduce-best reproduce-signals

demo: .venv/installed
	$(TAGREC) train --config demo.yaml

test: lint pytest

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/cython-lint tagrec_cli/kernels/*.pyx tagrec_cli/kernels/*.pxd
	$(BIN)/mypy

pytest: .venv/tools
	$(BIN)/pytest -n auto --maxprocesses 4

docs: .venv/installed
	$(BIN)/python scripts/write_reference.py

# $(call run,COMMAND,CONFIG,DIRECTORY_SUFFIX) runs a config and writes its report.
# Finished jobs are reused.
run = $(TAGREC) $(1) --config $(2).yaml && $(TAGREC) report results/$(2)$(3) >/dev/null
train = $(call run,train,$(1),)
sweep = $(call run,sweep,$(1),_sweep)

# The overview report has one run per ranking dataset and protocol.
RANKING_RUNS := lastfm_best lastfm_unfiltered_best citeulike_best movielens_best \
	movielens_next movielens_temporal frappe_context lastfm_tag_suggestion_sweep

reproduce: .venv/installed
	@echo "This target takes about 35 minutes on two cores. If it is interrupted, run it again to resume."
	$(MAKE) reproduce-bprt reproduce-wtagmf reproduce-context reproduce-best reproduce-signals
	$(TAGREC) report $(addprefix results/,$(RANKING_RUNS)) --out results/overview

reproduce-bprt: .venv/installed
	@echo "The BPR-T paper: about 6 minutes on two cores."
	$(call train,lastfm_bprt)
	$(call sweep,lastfm_bprt)
	$(call sweep,citeulike_bprt)
	$(call sweep,lastfm_table)
	$(call sweep,citeulike_table)

reproduce-wtagmf: .venv/installed
	@echo "Weighted tag factorization: about 3 minutes on two cores."
	$(call sweep,lastfm_wtagmf)
	$(call sweep,movielens_tags)

reproduce-context: .venv/installed
	@echo "Bias tensor factorization: about 4 minutes on two cores."
	$(call sweep,movielens_context)
	$(call sweep,depaul_context)
	$(call sweep,sts_context)
	@if $(TAGREC) prepare --config comoda_context.yaml >/dev/null; then \
		$(call sweep,comoda_context) && $(call sweep,comoda_context_no_emotions); \
	else echo "LDOS-CoMoDa is not available, so its two result tables are not regenerated."; fi

reproduce-best: .venv/installed
	@echo "Top-k accuracy of the ensemble and the single models: about 4 minutes on two cores."
	$(call train,lastfm_best)
	$(call train,citeulike_best)
	$(call train,lastfm_unfiltered_best)
	$(call train,movielens_best)

reproduce-signals: .venv/installed
	@echo "Sequential, context-aware, attribute and tag recommendation experiments: about 3 minutes on two cores."
	$(call train,movielens_next)
	$(call train,movielens_temporal)
	$(call train,frappe_context)
	$(call train,movielens_attributes)
	$(call sweep,lastfm_tag_suggestion)

BENCHMARKS ?= gowalla yelp2018 amazon_book amazon_beauty amazon_sports amazon_toys \
	ml_1m_sequences diginetica tafeng

benchmarks: .venv/installed
	@echo "The published benchmarks. If this target is interrupted, run it again to resume."
	@for name in $(BENCHMARKS); do \
		if $(TAGREC) prepare --config $$name.yaml >/dev/null; then \
			$(call train,$$name) || exit; \
		else echo "The dataset of $$name.yaml is not available, so it is skipped."; fi; \
	done
	$(TAGREC) report $$(ls -d $(addprefix results/,$(BENCHMARKS)) 2>/dev/null) \
		--proposed Blend --out results/leaderboard

bench: .venv-peers/installed
	.venv-peers/bin/python scripts/bench/speed.py
	.venv-peers/bin/python scripts/bench/models.py
	.venv-peers/bin/python scripts/bench/models.py --requests
	.venv-peers/bin/python scripts/bench/baselines.py
	.venv-peers/bin/python scripts/bench/graph_filter.py
	.venv-peers/bin/python scripts/bench/sparse_ease.py
	.venv-peers/bin/python scripts/bench/updates.py
	.venv-peers/bin/python scripts/bench/shapes.py
	.venv-peers/bin/python scripts/bench/scale.py
	.venv-peers/bin/python scripts/bench/reading.py
	.venv-peers/bin/python scripts/bench/text.py
	.venv-peers/bin/python scripts/bench/serve.py

bench-sweep: .venv/tools
	$(BIN)/python scripts/bench/sweeps.py

compare: .venv-peers/deep
	@echo "This target takes about five hours on one core. If it is interrupted, run it again to resume."
	.venv-peers/bin/python scripts/compare_peers.py
	.venv-peers/bin/python scripts/blend_ingredients.py
	.venv-peers/bin/python scripts/compare_myfm.py

compare-ours: .venv/installed
	$(BIN)/python scripts/compare_peers.py --ours

clean:
	rm -rf .venv .venv-peers build dist

.venv/bin/pip .venv-peers/bin/pip: %/bin/pip:
	$(PYTHON) -m venv $*

# The build tools and the build directory persist, so only changed kernels are recompiled.
install = $(1)/bin/pip install --quiet meson-python ninja Cython && PATH="$(CURDIR)/$(1)/bin:$$PATH" \
	$(1)/bin/pip install --quiet --no-build-isolation --config-settings=build-dir=$(1)/build

.venv/installed: $(SOURCES) | .venv/bin/pip
	@echo "Installing tagrec in .venv; the first time takes a few minutes."
	@$(call install,.venv) .
	@touch $@

.venv/tools: $(SOURCES) | .venv/bin/pip
	@echo "Installing tagrec and the test tools in .venv; the first time takes a few minutes."
	@$(call install,.venv) '.[dev,excel,tune,cluster,serve]'
	@touch $@ .venv/installed

.venv-peers/installed: $(SOURCES) scripts/peers.txt | .venv-peers/bin/pip
	@echo "Installing tagrec and the baseline libraries in .venv-peers; the first time takes a few minutes."
	@$(call install,.venv-peers) '.[serve]'
	@IMPLICIT_DISABLE_CUDA=1 .venv-peers/bin/pip install --quiet --use-pep517 -r scripts/peers.txt
	@touch $@

.venv-peers/deep: scripts/peers_deep.txt .venv-peers/installed
	@echo "Installing torch, JAX and the neural baselines in .venv-peers."
	@.venv-peers/bin/pip install --quiet -r scripts/peers_deep.txt
	@touch $@
