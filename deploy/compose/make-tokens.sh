#!/bin/sh
# Leaves Prometheus's two tokens in a folder, and keeps those that still work. usage: make-tokens.sh FOLDER
set -eu
umask 027

is_refused() {
  status=$(echo "Authorization: Bearer $(cat "$1")" |
    curl --header @- --silent --show-error --noproxy '*' --max-time 20 --output /dev/null \
      --write-out '%{http_code}' "$PENSTOCK_URL/v1/namespaces/default")
  [ "$status" = 401 ]
}

for scope in metrics read; do
  file=$1/$scope-token
  if [ ! -s "$file" ] || is_refused "$file"; then
    penstock token create --scopes "$scope" --name prometheus >"$file.new"
    mv "$file.new" "$file"
  fi
done
