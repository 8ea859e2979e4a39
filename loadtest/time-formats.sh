#!/usr/bin/env bash
# Times each format through curl and `penstock import`, at two sizes, on a loopback server of its own.
set -euo pipefail

penstock=${1:?usage: time-formats.sh PENSTOCK [PORT]}
work=$(mktemp -d)
export PENSTOCK_URL="http://127.0.0.1:${2:-18080}" PENSTOCK_ADMIN_TOKEN="timing-$RANDOM$RANDOM-loopback"
"$penstock" serve --data "$work/data" --listen "${PENSTOCK_URL#http://}" 2>"$work/log" &
server=$!
trap 'kill "$server"; wait "$server"; rm -rf "$work"' EXIT
curl -fsS --noproxy '*' --retry 10 --retry-connrefused --retry-delay 1 -o /dev/null "$PENSTOCK_URL/ready" 2>/dev/null

# Prints $2 truck readings in the format $1. CSV's text columns are named as tags, so that all formats store the same.
trucks() {
  awk -v format="$1" -v count="$2" 'BEGIN {
    srand(1)
    split("latitude longitude elevation velocity heading grade fuel_consumption", names)
    for (f = 1; f <= 7; f++) { line = line (f > 1 ? "," : "") names[f] "=%s"; json = json ",\"" names[f] "\":%s"; head = head "," names[f] }
    if (format == "line") shape = "readings,device=truck_%d,driver=Bo,firmware=v1.0,fleet=North,model=F-150 " line " %d000000000\n"
    if (format == "csv") { print "device,tags.driver,tags.firmware,tags.fleet,tags.model" head ",time"; shape = "truck_%d,Bo,v1.0,North,F-150,%s,%s,%s,%s,%s,%s,%s,%d\n" }
    if (format ~ /json/) shape = "{\"device\":\"truck_%d\",\"tags\":{\"driver\":\"Bo\",\"firmware\":\"v1.0\",\"fleet\":\"North\",\"model\":\"F-150\"}" json ",\"time\":%d}\n"
    for (i = 0; i < count; i++) {
      time = 1700000000 + int(i / 10000) * 10
      if (format ~ /^(json|senml)$/) printf (i ? "," : "[")
      if (format == "senml") printf "{\"bn\":\"truck_%d\",\"n\":\"velocity\",\"u\":\"m/s\",\"t\":%d,\"v\":%.1f}\n", i % 10000, time, rand() * 50
      else printf shape, i % 10000, sprintf("%.5f", rand() * 90), sprintf("%.5f", rand() * 180), int(rand() * 3000), int(rand() * 100), int(rand() * 360), int(rand() * 100), sprintf("%.1f", rand() * 50), time
    }
    if (format ~ /^(json|senml)$/) print "]"
  }'
}

post() {
  curl -fsS --noproxy '*' -o /dev/null -H "Authorization: Bearer $PENSTOCK_ADMIN_TOKEN" -H Expect: \
    --data-binary "@$1" "$PENSTOCK_URL/v1/events?namespace=$PENSTOCK_NAMESPACE"
}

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
