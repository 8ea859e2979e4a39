# `run`, `test` and `loadtest` leave out the feature `cluster`, so they need only Rust, a C compiler and make.

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
PENSTOCK := $(TARGET)/release/penstock
LOADTEST := $(TARGET)/release/penstock-loadtest
CLUSTER := deploy/local-cluster.sh
PROGRAMS := --locked --release -p penstock -p penstock-loadtest

.PHONY: run test test-tools build build-embedded loadtest bench bench-cluster cluster-up cluster-down run-cluster test-cluster chaos

run: build-embedded
	$(PENSTOCK) serve $(ARGS)

test:
	$(CARGO) test --locked --workspace --exclude penstock-cluster --no-default-features

# Needs Python 3.11 or later with venv, curl, openssl, npm, Chromium, and what `test-cluster` needs. The load generator is built as
# `test` builds it, and the program as `test-cluster` does, so after those two nothing is compiled.
test-tools:
	$(CARGO) test --locked --workspace --exclude penstock-cluster --no-default-features --test load --no-run
	$(CLUSTER_TESTS) --no-run
	PENSTOCK_BINARY=$(abspath $(TARGET))/debug/penstock PENSTOCK_LOADTEST=$(abspath $(TARGET))/debug/penstock-loadtest \
	$(CLUSTER) with services/penstock/tests/tools/run.sh $(ARGS)

.PHONY: dashboards
dashboards:
	venv=$$(services/penstock/tests/tools/venv.sh) && "$$venv/bin/python" -B deploy/grafana/generate.py

build:
	$(CARGO) build $(PROGRAMS)

build-embedded:
	$(CARGO) build $(PROGRAMS) --no-default-features

.PHONY: dist
dist: build
	deploy/dist.sh $(PENSTOCK) $(TARGET)/dist

.PHONY: demo
demo: build-embedded
	@$(LOADTEST) demo --binary $(PENSTOCK) $(ARGS)

loadtest: build-embedded
	$(LOADTEST) run --binary $(PENSTOCK) $(ARGS)

# The results and their charts go to OUT. docs/benchmarks.md lists the rows that ARGS may name.
OUT ?= docs/charts
bench: build-embedded
	@! $(CLUSTER) status >/dev/null 2>&1 || echo "warning: the local cluster is up and takes CPU; make cluster-down stops it" >&2
	peers=$$(loadtest/fetch-peers.sh) && $(LOADTEST) bench --binary $(PENSTOCK) --peers-dir "$$peers" --out $(OUT) $(ARGS)

.PHONY: soak reconnect soak-cluster reconnect-cluster
soak reconnect: build-embedded
	$(LOADTEST) $@ --binary $(PENSTOCK) $(ARGS)

soak-cluster reconnect-cluster: build
	$(CLUSTER) with deploy/bench-cluster.sh $(PENSTOCK) $(LOADTEST) $(@:-cluster=) $(ARGS)

.PHONY: overload fuzz
overload:
	$(CARGO) build $(PROGRAMS) --no-default-features --bins --example slow_store
	$(LOADTEST) overload slow-store --binary $(TARGET)/release/examples/slow_store
	$(LOADTEST) overload neighbour --binary $(PENSTOCK)
	$(LOADTEST) overload connections --binary $(PENSTOCK)
	$(LOADTEST) overload idle --binary $(PENSTOCK)

# Needs cargo-fuzz and a C++ compiler. With no sanitizer, the stable compiler will do.
FUZZ_SECONDS ?= 600
FUZZ := cd loadtest && RUSTC_BOOTSTRAP=1 $(CARGO) fuzz run --sanitizer none
fuzz:
	$(FUZZ) formats -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -dict=fuzz/formats.dict
	$(FUZZ) codec -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048
	$(FUZZ) condition -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -dict=fuzz/condition.dict

cluster-up:
	$(CLUSTER) up

cluster-down:
	$(CLUSTER) down

run-cluster: build cluster-up
	$(CLUSTER) with deploy/run-cluster.sh $(PENSTOCK) $(ARGS)

# With -p, cargo would choose other features and build the dependencies again.
CLUSTER_TESTS := $(CARGO) test --locked --workspace --lib --test servers --test cluster

test-cluster:
	$(CLUSTER_TESTS) --no-run
	$(CLUSTER) with $(CLUSTER_TESTS) -- --test-threads 4 $(ARGS)

bench-cluster: build
	peers=$$(loadtest/fetch-peers.sh questdb victoria-metrics) && \
	$(CLUSTER) with deploy/bench-cluster.sh $(PENSTOCK) $(LOADTEST) bench --peers-dir "$$peers" --out $(OUT) $(ARGS)

# ARGS may name scenarios. Without it, the last line brings up three brokers for the one that needs them.
chaos: build
	$(CLUSTER) with $(LOADTEST) chaos --binary $(PENSTOCK) $(ARGS)
	$(if $(ARGS),,PENSTOCK_BROKERS=3 $(CLUSTER) with $(LOADTEST) chaos --binary $(PENSTOCK) broker-loss)
