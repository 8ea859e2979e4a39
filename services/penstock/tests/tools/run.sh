#!/bin/sh
# Lints and runs the tests that need outside programs against $PENSTOCK_BINARY. Arguments go to pytest.
set -eu

tests=$(cd "$(dirname "$0")" && pwd)
cache=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}
# Named by its contents, so that checkouts with different pins do not disturb each other.
venv=$cache/venv-$(cksum <"$tests/requirements.txt" | cut -d ' ' -f 1)

if [ ! -e "$venv/installed" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$tests/requirements.txt"
    touch "$venv/installed"
fi

DEPLOY_TOOLS=$("$tests/fetch-deploy-tools.sh")
export DEPLOY_TOOLS

"$venv/bin/ruff" check --no-cache "$tests"
"$venv/bin/ruff" format --no-cache --check "$tests"
PYTHONDONTWRITEBYTECODE=1 exec "$venv/bin/pytest" "$tests" "$@"
