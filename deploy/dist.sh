#!/usr/bin/env bash
# Packs a built program with its manual and licences, and prints the archive's path.
# usage: dist.sh PENSTOCK FOLDER
set -euo pipefail
root=$(dirname "$0")/..

name=$("$1" --version | tr ' ' -)-$(rustc --print host-tuple)
stage=$2/$name
rm -rf "$stage"
mkdir -p "$stage"
install -s "$1" "$stage/penstock"
cp -R "$root"/{README.md,CHANGELOG.md,LICENSE,docs,deploy/systemd/penstock.service} "$stage"
"$root/deploy/notices.sh" >"$stage/NOTICES"
tar -czf "$stage.tar.gz" -C "$2" "$name"
rm -rf "$stage"
echo "$stage.tar.gz"
