#!/usr/bin/env bash
# Times each format through curl and `penstock import`, at two sizes, on a loopback server of its own.
set -euo pipefail

penstock=${1:?usage: time-formats.sh PENSTOCK [PORT]}
# shellcheck source=loadtest/timing.sh
source "$(dirname "$0")/timing.sh" "$penstock" "${2:-}"

post() { http /v1/events -o /dev/null --data-binary "@$1"; }
import() { "$penstock" import "$1" >/dev/null 2>&1; }

# Prints the events a second of the median of three runs of the command $1, each into a new namespace.
rate() {
  local command=$1 format=$2 count=$3 began
  trucks "$format" "$count" >"$work/input"
  for round in 1 2 3; do
    export PENSTOCK_NAMESPACE="$command-$format-$count-$round"
    "$penstock" namespace create "$PENSTOCK_NAMESPACE" >/dev/null 2>&1
    began=$(date +%s%N)
    "$command" "$work/input"
    echo $((count * 1000000000 / ($(date +%s%N) - began)))
    "$penstock" aggregate --fn count --format ndjson | grep -q "\"count\":$count}" || { echo "$format: wrong count" >&2; exit 1; }
  done | sort -n | sed -n 2p
}

echo '| Events a second | curl, 12,000 | curl, 120,000 | import, 120,000 | import, 1,200,000 |'
echo '|---|---|---|---|---|'
for format in line ndjson json csv senml; do
  row="| $format"
  for run in post:12000 post:120000 import:120000 import:1200000; do
    row+=" | $(rate "${run%:*}" "$format" "${run#*:}")"
  done
  echo "$row |"
done
