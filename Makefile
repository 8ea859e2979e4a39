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

# Needs Python 3.11 or later with venv, curl, openssl, and what `test-cluster` needs. The load generator is built as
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

.PHONY: demo
demo: build-embedded
	@$(LOADTEST) demo --binary $(PENSTOCK) $(ARGS)

loadtest: build-embedded
	$(LOADTEST) run --binary $(PENSTOCK) $(ARGS)

bench: build-embedded
	peers=$$(loadtest/fetch-peers.sh) && $(LOADTEST) bench --binary $(PENSTOCK) --peers-dir "$$peers" $(ARGS)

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
	peers=$$(loadtest/fetch-peers.sh victoria-metrics) && \
	$(CLUSTER) with deploy/bench-cluster.sh $(PENSTOCK) $(LOADTEST) --peers-dir "$$peers" $(ARGS)

# ARGS may name scenarios. Without it, the last line brings up three brokers for the one that needs them.
chaos: build
	$(CLUSTER) with $(LOADTEST) chaos --binary $(PENSTOCK) $(ARGS)
	$(if $(ARGS),,PENSTOCK_BROKERS=3 $(CLUSTER) with $(LOADTEST) chaos --binary $(PENSTOCK) broker-loss)
