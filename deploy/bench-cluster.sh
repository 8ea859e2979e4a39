#!/usr/bin/env bash
# Runs a load test on one local Penstock in a cluster environment of its own, which is deleted afterwards.
# usage: bench-cluster.sh PENSTOCK LOADTEST bench|soak|reconnect [FLAG...] [-- SERVE_FLAG...]
# The servers are those of the TOML file PENSTOCK_CONFIG, else of PENSTOCK_KAFKA, PENSTOCK_CASSANDRA and PENSTOCK_BLOBS.
set -euo pipefail

penstock=$1
environment=bench-$(date +%s)-$$
if [[ -n ${PENSTOCK_CONFIG:-} ]]; then
  servers=(--config "$PENSTOCK_CONFIG")
else
  servers=(--kafka "$PENSTOCK_KAFKA" --cassandra "$PENSTOCK_CASSANDRA" --blobs "$PENSTOCK_BLOBS")
fi
flags=("${@:4}")
[[ " ${flags[*]} " == *" -- "* ]] || flags+=(--)

trap '"$penstock" environment delete "$environment" --yes "${servers[@]}"' EXIT
# With a trap, a signal is handled only once the load test has ended, and its server with it.
trap 'exit 1' INT TERM
"$2" "$3" --binary "$penstock" "${flags[@]}" "${servers[@]}" --environment "$environment"
