#!/usr/bin/env bash
# Writes an archive for the test of what earlier releases stored: a data folder, a backup, and what they hold.
# Run it once for each release that changes a stored format, and keep the older archives.
# usage: write.sh PENSTOCK LOADTEST ARCHIVE
set -euo pipefail

penstock=$(realpath "$1") loadtest=$(realpath "$2") archive=$(realpath "$3")
work=$(mktemp -d)
cd "$work"
unset "${!PENSTOCK_@}"
export PENSTOCK_ADMIN_TOKEN=admin-of-the-stored-folder

"$penstock" serve --listen 127.0.0.1:0 --data data --flush-age 1h 2>log &
server=$!
trap 'kill -9 "$server" 2>/dev/null || true; rm -rf "$work"' EXIT
until PENSTOCK_URL=$(grep -o 'http://[0-9.:]*' log); do kill -0 "$server" && sleep 0.1; done
export PENSTOCK_URL
api() { curl -fsS -H "Authorization: Bearer $PENSTOCK_ADMIN_TOKEN" "$PENSTOCK_URL/v1/$1?namespace=fleet${2:+&$2}" "${@:3}"; }

# Merged runs.
"$penstock" namespace create fleet --partitions 2
"$loadtest" run --url "$PENSTOCK_URL" --token "$PENSTOCK_ADMIN_TOKEN" --namespace fleet --devices 20 --events 600
"$penstock" compact -n fleet

# Flushed runs with every type of value, a spilled text, a blob, and a delete that is still pending.
api events "" --data-binary @- <<END
{"device":"井戸 1/+","time":1700000000123456789,"f":0.1234567890123456,"i":-9007199254740993,"u":18446744073709551615}
{"device":"井戸 1/+","time":1700000000123456789,"on":true,"text":"00420","list":[1,"a"]}
{"device":"cam","time":1700000000,"note":"$(printf 'long %.0s' {1..20000})"}
END
seq 1000 >blob
api devices/cam/blobs/frame "" -T blob
api flush "" -X POST
"$penstock" delete -n fleet truck_3 --yes

"$penstock" token create -n fleet --scopes read >reader
"$penstock" token create -n fleet --scopes read --device cam >bound
"$penstock" token create -n fleet --scopes read --device truck_3 >revoked
"$penstock" token revoke -n fleet --device truck_3
"$penstock" rule create -n fleet never --where 'absent > 1' --webhook http://127.0.0.1:9/
"$penstock" consumer create -n fleet billing

# Only in the log.
api events "" -d 'env,device=pump-1,site=north temp=21.5 1700000001'
api events format=ndjson >events.ndjson
api latest >latest.json
"$penstock" backup backup
kill -9 "$server"
wait "$server" || true

tar --sparse --owner=0 --group=0 --numeric-owner -czf "$archive" data backup blob reader bound revoked events.ndjson latest.json
