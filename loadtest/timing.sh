#!/usr/bin/env bash
# Sourced by the timing scripts, with a program and a port. Starts a loopback server, which ends with the script: on a temporary
# folder, or in an environment of its own if PENSTOCK_KAFKA names a cluster.

penstock=$1
work=$(mktemp -d)
export PENSTOCK_URL="http://127.0.0.1:${2:-18080}" PENSTOCK_ADMIN_TOKEN="timing-$RANDOM$RANDOM-loopback"
[[ -z ${PENSTOCK_KAFKA:-} ]] || export PENSTOCK_ENVIRONMENT="timing-$$"
"$penstock" serve --data "$work/data" --listen "${PENSTOCK_URL#http://}" 2>"$work/log" &
server=$!
clean_up() {
  kill "$server" && wait "$server"
  rm -rf "$work"
  [[ -z ${PENSTOCK_KAFKA:-} ]] || "$penstock" environment delete "$PENSTOCK_ENVIRONMENT" --yes >&2
}
trap clean_up EXIT
curl -fsS --noproxy '*' --retry 60 --retry-connrefused --retry-delay 1 -o /dev/null "$PENSTOCK_URL/ready" 2>/dev/null

# Requests the route $1 in PENSTOCK_NAMESPACE. The other arguments are curl's.
http() {
  local route=$1 separator='?'
  [[ $route != *\?* ]] || separator='&'
  curl -fsS --noproxy '*' -H "Authorization: Bearer $PENSTOCK_ADMIN_TOKEN" -H Expect: "${@:2}" \
    "$PENSTOCK_URL$route${separator}namespace=$PENSTOCK_NAMESPACE"
}

# Prints $2 readings of $3 trucks in the format $1. CSV's text columns are named as tags, so that all formats store the same.
trucks() {
  awk -v format="$1" -v count="$2" -v fleet="${3:-10000}" 'BEGIN {
    srand(1)
    split("latitude longitude elevation velocity heading grade fuel_consumption", names)
    for (f = 1; f <= 7; f++) { line = line (f > 1 ? "," : "") names[f] "=%s"; json = json ",\"" names[f] "\":%s"; head = head "," names[f] }
    if (format == "line") shape = "readings,device=truck_%d,driver=Bo,firmware=v1.0,fleet=North,model=F-150 " line " %d000000000\n"
    if (format == "csv") { print "device,tags.driver,tags.firmware,tags.fleet,tags.model" head ",time"; shape = "truck_%d,Bo,v1.0,North,F-150,%s,%s,%s,%s,%s,%s,%s,%d\n" }
    if (format ~ /json/) shape = "{\"device\":\"truck_%d\",\"tags\":{\"driver\":\"Bo\",\"firmware\":\"v1.0\",\"fleet\":\"North\",\"model\":\"F-150\"}" json ",\"time\":%d}\n"
    for (i = 0; i < count; i++) {
      time = 1700000000 + int(i / fleet) * 10
      if (format ~ /^(json|senml)$/) printf (i ? "," : "[")
      if (format == "senml") printf "{\"bn\":\"truck_%d\",\"n\":\"velocity\",\"u\":\"m/s\",\"t\":%d,\"v\":%.1f}\n", i % fleet, time, rand() * 50
      else printf shape, i % fleet, sprintf("%.5f", rand() * 90), sprintf("%.5f", rand() * 180), int(rand() * 3000), int(rand() * 100), int(rand() * 360), int(rand() * 100), sprintf("%.1f", rand() * 50), time
    }
    if (format ~ /^(json|senml)$/) print "]"
  }'
}
