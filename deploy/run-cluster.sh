#!/usr/bin/env bash
# Serves in the caller's own environment. usage: local-cluster.sh with run-cluster.sh PENSTOCK [FLAG...]
set -euo pipefail

if [[ -z ${PENSTOCK_ADMIN_TOKEN:-} ]]; then
  # Where an embedded server keeps its token, and so where the command line looks for one.
  file=${PENSTOCK_DATA:-penstock-data}/admin-token
  if [[ ! -s $file ]]; then
    (umask 077 && mkdir -p "${file%/*}" && echo "psa_$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >"$file")
  fi
  PENSTOCK_ADMIN_TOKEN=$(<"$file")
  echo "The admin token is in $file" >&2
fi
export PENSTOCK_ADMIN_TOKEN PENSTOCK_ENVIRONMENT=${PENSTOCK_ENVIRONMENT:-auto}
exec "$1" serve "${@:2}"
