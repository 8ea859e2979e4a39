#!/usr/bin/env bash
# Times each feature through curl and the command line, on a small namespace and on one of ten times the devices and events.
set -euo pipefail

penstock=${1:?usage: time-features.sh PENSTOCK [PORT]}
# shellcheck source=loadtest/timing.sh
source "$(dirname "$0")/timing.sh" "$penstock" "${2:-}"

declare -A millis
names=()

# Adds to the row $1 the median of $2 runs of the rest.
timed() {
  local name=$1 rounds=$2 began times=()
  for ((round = 0; round < rounds; round++)); do
    began=$(date +%s%N)
    "${@:3}" >/dev/null 2>"$work/said" || { echo "$name failed: $(<"$work/said")" >&2; exit 1; }
    times+=($((($(date +%s%N) - began) / 1000000)))
  done
  [[ -v millis[$name] ]] || names+=("$name")
  millis[$name]+=" $(printf '%s\n' "${times[@]}" | sort -n | sed -n "$((rounds / 2 + 1))p") |"
}

for devices in 2000 20000; do
  export PENSTOCK_NAMESPACE="fleet-$devices"
  "$penstock" namespace create "$PENSTOCK_NAMESPACE" >/dev/null 2>&1
  "$penstock" consumer create reader >/dev/null 2>&1
  trucks line $((100 * devices)) "$devices" >"$work/input"
  seq -f 'truck_%g' 0 $((devices - 1)) >"$work/ids"
  head -c $((5000 * devices)) /dev/urandom >"$work/file"

  timed 'import' 1 "$penstock" import "$work/input"
  timed 'HTTP: flush' 1 http /v1/flush -X POST
  timed "HTTP: a page of a consumer's events" 3 http /v1/consumers/reader/events
  timed 'HTTP: a page of events' 3 http /v1/events
  timed 'HTTP: a page of a rare match' 3 http '/v1/events?where=elevation=7+and+grade=7'
  timed 'HTTP: a page of latest values' 3 http /v1/latest
  timed 'HTTP: a page of devices' 3 http /v1/devices
  timed 'HTTP: p95 by device' 3 http '/v1/aggregate?fn=p95&fields=velocity&by=device'
  timed 'HTTP: Parquet export' 3 http '/v1/events?format=parquet'
  timed 'HTTP: upload a file' 3 http /v1/devices/truck_1/blobs/photo -T "$work/file"
  timed 'HTTP: download it' 3 http /v1/devices/truck_1/blobs/photo
  timed 'HTTP: metrics' 3 http /metrics
  timed 'query, one device' 3 "$penstock" query --device truck_7 --format table
  timed 'query, all as NDJSON' 3 "$penstock" query --format ndjson
  timed 'query, all as CSV' 3 "$penstock" query --format csv
  timed 'query, all as JSON' 3 "$penstock" query --format json
  timed 'latest, all as NDJSON' 3 "$penstock" latest --format ndjson
  timed 'latest, all as a table' 3 "$penstock" latest --format table
  timed 'devices' 3 "$penstock" devices --format table
  timed 'aggregate, mean by minute' 3 "$penstock" aggregate --fn mean --every 1m --format table
  timed 'status' 3 "$penstock" status --format table
  timed 'token create, one for each device' 1 "$penstock" token create --scopes write --devices "$work/ids"
  timed 'token list' 3 "$penstock" token list --format csv
  timed 'token revoke --device' 1 "$penstock" token revoke --device truck_3
  timed 'delete' 1 "$penstock" delete truck_3 --yes
  timed 'compact' 1 "$penstock" compact
  timed 'backup' 1 "$penstock" backup "$work/backup-$devices" --only "$PENSTOCK_NAMESPACE"
  "$penstock" namespace delete "$PENSTOCK_NAMESPACE" --yes >/dev/null 2>&1
  timed 'restore' 1 "$penstock" restore "$work/backup-$devices"
done

echo '| Milliseconds | 2,000 devices | 20,000 devices |'
echo '|---|---|---|'
for name in "${names[@]}"; do echo "| $name |${millis[$name]}"; done
