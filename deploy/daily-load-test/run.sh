#!/usr/bin/env bash
# Load-tests a throwaway environment on the servers of a TOML file, and adds a line of JSON to RESULTS.
# usage: run.sh SERVERS.toml RESULTS.jsonl [SOAK_FLAG...]
set -euo pipefail

if (($# < 2)); then
  echo "usage: $0 SERVERS.toml RESULTS.jsonl [SOAK_FLAG...]" >&2
  exit 2
fi
# The servers may have other work, so the load has a fixed rate.
PENSTOCK_CONFIG=$1 exec "$(dirname "$0")/../bench-cluster.sh" "${PENSTOCK:-penstock}" "${LOADTEST:-penstock-loadtest}" \
  soak --json "$2" --rate "${LOAD_RATE:-20000}" --duration "${LOAD_DURATION:-5m}" "${@:3}"
