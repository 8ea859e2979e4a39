"""A real Prometheus watches a loaded cluster. The tests share both, and run in this order."""

import os
import re
import secrets
import subprocess
import time
from dataclasses import dataclass

import pytest
import requests

from conftest import CLUSTER, LOADTEST, WAIT_SECONDS, Server, Servers, wait_for
from prometheus_server import Prometheus, dashboards, run_prometheus

LOAD = ["--devices=50000", "--events=100000", "--rate=20000"]
PARTITIONS = 4


@dataclass
class Stack:
    environment: str
    ingest: Server
    workers: list[Server]
    query: Server
    prometheus: Prometheus
    acknowledged: int


def keep_other_paths_busy(ingest, query):
    """In the namespace `default`: a reject, a refusal, and a blob written and read."""
    for body, encoding, status in [('{"temp":1}', "identity", 400), ("{}", "unknown", 415)]:
        headers = {"Authorization": f"Bearer {ingest.admin_token}", "Content-Encoding": encoding}
        reply = requests.post(f"{ingest.url}/v1/events", body, headers=headers, timeout=WAIT_SECONDS)
        assert reply.status_code == status, reply.text
    ingest.request("PUT", "/v1/devices/cam-1/blobs/still", data=b"pixels")
    assert query.request("GET", "/v1/devices/cam-1/blobs/still").content == b"pixels"


def load_trucks(front, meanwhile):
    """Gives the number of events that the load generator had acknowledged, and then read back."""
    command = [LOADTEST, "run", "--url", front.url, "--namespace=trucks", *LOAD]
    variables = os.environ | {"PENSTOCK_TOKEN": front.admin_token}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as load:
        try:
            wait_for(lambda: meanwhile() or load.poll() is not None, pause=1)
        finally:
            load.kill()
        report = load.stdout.read()
    assert load.returncode == 0, report
    return int(re.search(r"([\d,]+) events acknowledged", report)[1].replace(",", ""))


@pytest.fixture(scope="module")
def stack(environment, tmp_path_factory):
    variables = CLUSTER | {"PENSTOCK_ADMIN_TOKEN": secrets.token_hex(16)}
    with Servers(tmp_path_factory.mktemp("cluster"), variables) as servers:
        flags = ["--environment", environment, "--flush-age=1s", "--roles"]
        # The load generator writes to the process that it reads from.
        query, ingest, *workers = (
            servers.start(*flags, roles) for roles in ("ingest,query", "ingest", "worker", "worker")
        )
        query.request("POST", "/v1/namespaces", json={"name": "trucks", "partitions": PARTITIONS})
        query.request("PATCH", "/v1/namespaces/trucks", json={"storage_quota": "1GB"})
        read_token = query.token("trucks", scopes=["read"])
        targets = [query, ingest, *workers]
        with run_prometheus(tmp_path_factory.mktemp("prometheus"), targets, query, read_token) as prometheus:
            wait_for(lambda: prometheus.number("sum(up)") == len(targets))
            # Until each holds half of the 20 partitions, a move could come between a flush and its count.
            wait_for(lambda: prometheus.number("count(penstock_worker_leases == 10)") == len(workers))
            acknowledged = load_trucks(query, meanwhile=lambda: keep_other_paths_busy(ingest, query))
            yield Stack(environment, ingest, workers, query, prometheus, acknowledged)


def test_the_event_counters_equal_the_load_generators(stack):
    assert stack.acknowledged == 100_000
    for counter in ("ingest_events_accepted", "worker_events_stored"):
        total = f'sum(last_over_time(penstock_{counter}_total{{namespace="trucks"}}[5m]))'
        wait_for(lambda total=total: (stack.prometheus.number(total) or 0) >= stack.acknowledged)
        assert stack.prometheus.number(total) == stack.acknowledged


def test_promql_over_remote_read_returns_the_values_sent(stack):
    minute = (int(time.time()) // 60 - 2) * 60
    sent = {"pump-1": [21.5, -0.125, 1e9], "pump-2": [3, 4, 5]}
    lines = [
        f"env,device={device},site=north motor.temp={value} {minute + second}"
        for device, values in sent.items()
        for second, value in enumerate(values)
    ]
    stack.ingest.request("POST", "/v1/events?namespace=trucks", data="\n".join(lines))

    found = stack.prometheus.now('env_motor_temp{site="north"}[10m]')
    read = {each["metric"]["device"]: [(at, float(value)) for at, value in each["values"]] for each in found}
    assert read == {device: list(enumerate(values, minute)) for device, values in sent.items()}
    assert stack.prometheus.number('last_over_time(env_motor_temp{__fleet__="min"}[10m])') == -0.125
    count = 'sum_over_time(readings_velocity{__fleet__="count"}[1h])'
    assert stack.prometheus.number(count) == stack.acknowledged


def variables_of(dashboard, stack):
    """What Grafana would put in their places, after asking Prometheus for the choices."""
    values = {"__rate_interval": "1m", "__interval": "15s", "__range": "1h"}
    for variable in dashboard["templating"]["list"]:
        name, value = variable["name"], variable["query"]
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", fill(value, values)).groups()
            choices = stack.prometheus.ask(f"label/{label}/values", **{"match[]": selector})
            assert choices == {"environment": [stack.environment], "namespace": ["default", "trucks"]}[name]
            value = variable.get("allValue", choices[0])
        values[name] = value
    return values


def fill(text, values):
    return re.sub(r"\$\{?(\w+)\}?", lambda found: values[found[1]], text)


def has_data(prometheus, target, values):
    query = fill(target["expr"], values)
    # Over a range even for a panel that shows one instant, at which a scrape may just have timed out.
    return any(value != "NaN" for series in prometheus.lately(query) for _, value in series["values"])


def test_stopping_the_workers_fires_the_lag_alert(stack):
    def firing(selector):
        here = f'alertstate="firing", environment="{stack.environment}"'
        return stack.prometheus.now(f"ALERTS{{{here}, {selector}}}")

    lagging = 'alertname="PenstockLagging", namespace="trucks"'
    stack.query.request("POST", "/v1/flush?namespace=trucks")
    wait_for(lambda: not firing(lagging))
    for worker in stack.workers:
        worker.stop()
    stack.ingest.request("POST", "/v1/events?namespace=trucks", json={"device": "pump-1", "temp": 1})

    wait_for(lambda: firing(lagging))
    wait_for(lambda: firing('alertname="PenstockRoleMissing", role="worker"'))
    wait_for(lambda: stack.prometheus.number('sum(penstock_partition_lag_records{namespace="trucks"})') == 1)
    wait_for(
        lambda: stack.prometheus.number('count(penstock_partition_owner{namespace="trucks"})') == PARTITIONS
    )


def test_every_panels_query_returns_data(stack):
    """After the test above, so that the chart of alerts has one to show."""
    empty = []
    for name, dashboard in dashboards().items():
        values = variables_of(dashboard, stack)
        for panel in dashboard["panels"]:
            assert panel["type"] == "row" or panel["targets"]
            for target in panel.get("targets", []):
                if not has_data(stack.prometheus, target, values):
                    empty.append((name, panel["title"], target["expr"]))
    assert not empty
