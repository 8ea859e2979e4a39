#!/bin/sh
# Installs the packages of requirements.txt, once, and prints the folder of their virtual environment.
set -eu

requirements=$(dirname "$0")/requirements.txt
cache=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}
# Named by its contents, so that checkouts with different pins do not disturb each other.
venv=$cache/venv-$(cksum <"$requirements" | cut -d ' ' -f 1)

if [ ! -e "$venv/installed" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2
    touch "$venv/installed"
fi
echo "$venv"
