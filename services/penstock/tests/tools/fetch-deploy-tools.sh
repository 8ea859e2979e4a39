#!/bin/sh
# Fetches the programs that check deploy/, unless they are cached, and prints their folder. Needs micromamba and npm.
set -eu

cache=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}
# Named by this file's contents, so that a new version is fetched afresh.
prefix=$cache/deploy-tools-$(cksum <"$0" | cut -d ' ' -f 1)

if [ ! -e "$prefix/installed" ]; then
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge \
        docker-compose=5.5.1 etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-server=1.34.3 nginx=1.31.1 >&2
    npm install --global --prefix "$prefix" --ignore-scripts --silent dockerfile-utils@0.16.3 >&2
    touch "$prefix/installed"
fi
echo "$prefix/bin"
