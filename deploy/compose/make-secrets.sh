#!/bin/sh
# Writes random secrets for compose.yaml, unless the file is there. usage: make-secrets.sh [FILE]
set -eu

file=${1:-$(dirname "$0")/../.env}
if [ -s "$file" ]; then
  echo "Keeping the secrets in $file" >&2
  exit
fi

umask 077
for name in PENSTOCK_ADMIN_TOKEN S3_SECRET_KEY GRAFANA_PASSWORD; do
  echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote new secrets to $file" >&2
