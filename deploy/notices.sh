#!/usr/bin/env bash
# Prints the licence texts that must travel with a built program: those of every crate, and of the C that they bundle.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
  jq -r '.packages[] | select(.source) | [.name, .version, .license, .manifest_path] | @tsv' |
  while IFS=$'\t' read -r name version licence manifest; do
    printf '==== %s %s (%s)\n\n' "$name" "$version" "$licence"
    find "$(dirname "$manifest")" -maxdepth 4 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' \) -exec cat {} +
    echo
  done
