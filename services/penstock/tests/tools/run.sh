#!/bin/sh
# Lints and runs the tests that need outside programs against $PENSTOCK_BINARY. Arguments go to pytest.
set -eu

tests=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$tests/../../../.." && pwd)
venv=$("$tests/venv.sh")
PENSTOCK_PROMETHEUS=$("$root/loadtest/fetch-peers.sh" prometheus)
DEPLOY_TOOLS=$("$tests/fetch-deploy-tools.sh")
export PENSTOCK_PROMETHEUS DEPLOY_TOOLS

"$venv/bin/ruff" check --no-cache --config "$tests/pyproject.toml" "$tests" "$root/deploy/grafana"
"$venv/bin/ruff" format --no-cache --config "$tests/pyproject.toml" --check "$tests" "$root/deploy/grafana"
"$venv/bin/mypy" --strict --cache-dir "$venv/mypy-cache" "$root/deploy/grafana"
PYTHONDONTWRITEBYTECODE=1 exec "$venv/bin/pytest" "$tests" "$@"
