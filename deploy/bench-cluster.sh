#!/usr/bin/env bash
# Races one process on the local cluster against VictoriaMetrics, in an environment that is deleted afterwards.
# usage: local-cluster.sh with bench-cluster.sh PENSTOCK LOADTEST [BENCH_FLAG...]
set -euo pipefail

penstock=$1
environment=bench-$(date +%s)-$$
trap '"$penstock" environment delete "$environment" --yes' EXIT

"$2" bench --binary "$penstock" --peers victoria-metrics --connections 32 "${@:3}" -- \
  --kafka "$PENSTOCK_KAFKA" --cassandra "$PENSTOCK_CASSANDRA" --blobs "$PENSTOCK_BLOBS" --environment "$environment"
