"""Runs a real Prometheus on the files in deploy/, with only addresses, tokens and waits changed."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests
import yaml

from conftest import PROMETHEUS_FOLDER, WAIT_SECONDS, Server, wait_for

DEPLOY = Path(__file__).parents[4] / "deploy"
LAG_SECONDS = 4


def program(name):
    assert PROMETHEUS_FOLDER, "PENSTOCK_PROMETHEUS names no folder; run these tests with `make test-tools`"
    return Path(PROMETHEUS_FOLDER) / name


def read_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def rules_in(rule_file):
    return {rule["alert"]: rule for group in rule_file["groups"] for rule in group["rules"]}


def dashboards():
    return {
        path.stem: json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").glob("*.json")
    }


@dataclass
class Prometheus:
    url: str

    def ask(self, path, **params):
        reply = requests.get(f"{self.url}/api/v1/{path}", params=params, timeout=WAIT_SECONDS).json()
        # A failed remote read is only a warning. So is Prometheus's note that it lists no remote labels.
        warnings = set(reply.get("warnings", [])) - {"not implemented"}
        assert reply["status"] == "success" and not warnings, (params, reply)
        return reply["data"]

    def now(self, query):
        return self.ask("query", query=query)["result"]

    def lately(self, query):
        end = time.time()
        return self.ask("query_range", query=query, start=end - 120, end=end, step=2)["result"]

    def number(self, query):
        return next((float(series["value"][1]) for series in self.now(query)), None)


def write_settings(folder, targets, reader: Server, read_token):
    settings, rule_file = read_yaml("prometheus/prometheus.yml"), read_yaml("prometheus/alerts.yml")
    settings["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    del settings["alerting"]
    [scrape], [remote] = settings["scrape_configs"], settings["remote_read"]
    del scrape["dns_sd_configs"]
    scrape["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}" for server in targets]}]
    remote["url"] = remote["url"].replace("http://query:8080", reader.url)
    assert remote["url"].startswith("http://127.0.0.1:")
    for user, token in [(scrape, reader.token(scopes=["metrics"])), (remote, read_token)]:
        path = folder / Path(user["authorization"]["credentials_file"]).name
        path.write_text(token)
        user["authorization"]["credentials_file"] = str(path)

    # alerts.test.yml checks the real waits.
    rules = rules_in(rule_file)
    rules["PenstockLagging"]["expr"] = rules["PenstockLagging"]["expr"].replace("> 120", f"> {LAG_SECONDS}")
    rules["PenstockLagging"]["for"] = rules["PenstockRoleMissing"]["for"] = "0s"
    (folder / "alerts.yml").write_text(yaml.safe_dump(rule_file))
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))


@contextmanager
def run_prometheus(folder, targets, reader, read_token):
    write_settings(folder, targets, reader, read_token)
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stderr=log)

    def address():
        log = (folder / "log").read_text()
        assert process.poll() is None, log
        return "Server is ready" in log and re.search(r'"Listening on".* address=(\S+)', log)

    try:
        yield Prometheus(f"http://{wait_for(address)[1]}")
    finally:
        process.kill()
        process.wait()
