"""Checks the dashboards, the alert rules and their pages, each with its makers' tools."""

import json
import re
import subprocess
import sys

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from prometheus_server import DEPLOY, dashboards, program, read_yaml, rules_in

ROOT = DEPLOY.parent


def run(name, *arguments):
    done = subprocess.run(
        [program(name), *arguments], cwd=DEPLOY, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_dashboards_are_as_generated(tmp_path):
    subprocess.run([sys.executable, DEPLOY / "grafana/generate.py", tmp_path], check=True, timeout=60)
    generated = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert generated == dashboards(), "run `make dashboards`"


def test_grafanas_models_know_every_key_of_the_dashboards():
    register_default_plugins()
    for dashboard in dashboards().values():
        # The models drop what their schema lacks.
        assert json.loads(json.dumps(Dashboard.from_json(dashboard), cls=JSONEncoder)) == dashboard


def test_panels_use_the_provisioned_data_source():
    provisioned = read_yaml("grafana/provisioning/datasources/penstock.yaml")["datasources"]
    sources = [{"type": source["type"], "uid": source["uid"]} for source in provisioned]
    panels = [panel for each in dashboards().values() for panel in each["panels"] if panel["type"] != "row"]
    assert panels and all(panel["datasource"] in sources for panel in panels)


def test_the_alert_rules_pass_their_unit_tests():
    run("promtool", "check", "config", "--syntax-only", "prometheus/prometheus.yml")
    run("promtool", "test", "rules", "prometheus/alerts.test.yml")


def test_alertmanager_pages_for_critical_alerts_only():
    route = ["config", "routes", "test", "--config.file=alertmanager/alertmanager.yml"]
    receivers = [
        run("amtool", *route, f"severity={severity}").strip() for severity in ("critical", "warning")
    ]
    assert receivers == ["page", "ticket"]


def test_each_alert_has_a_unit_test_and_a_runbook_entry():
    rules = rules_in(read_yaml("prometheus/alerts.yml"))
    tested = re.findall(r'alertname="(\w+)"', (DEPLOY / "prometheus/alerts.test.yml").read_text())
    entries = re.findall(r"^### (Penstock\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert set(rules) == set(tested) == set(entries)
    for name, rule in rules.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_metrics_in_the_code_the_docs_and_the_rules_are_the_same():
    sources = [path for folder in ("libs", "services") for path in ROOT.glob(f"{folder}/*/src/**/*.rs")]
    declaration = r'\(\s*"(penstock_\w+)",\s*(?:"[A-Z1]|help)'
    declared = {name for path in sources for name in re.findall(declaration, path.read_text())}
    rows = re.findall(r"^\| (`penstock_.*?) \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"penstock_\w+", " ".join(rows))) == declared
    for path in (DEPLOY / "prometheus/alerts.yml", ROOT / "docs/runbook.md"):
        used = {name.removesuffix("_bucket") for name in re.findall(r"penstock_\w+", path.read_text())}
        assert used <= declared
