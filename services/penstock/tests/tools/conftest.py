"""Starts the program that PENSTOCK_BINARY names, on a loopback port and an empty data folder."""

import json
import os
import re
import secrets
import subprocess
import time
from dataclasses import dataclass

import pytest
import requests

WAIT_SECONDS = 60

# The clients under test must reach the server directly, and take no settings of the caller's.
BINARY = os.environ.get("PENSTOCK_BINARY")
LOADTEST = os.environ.get("PENSTOCK_LOADTEST")
PROMETHEUS_FOLDER = os.environ.get("PENSTOCK_PROMETHEUS")
# The variables that put a process on the servers of deploy/local-cluster.sh.
CLUSTER = {
    name: os.environ[name]
    for name in ("PENSTOCK_KAFKA", "PENSTOCK_CASSANDRA", "PENSTOCK_BLOBS")
    if name in os.environ
}
for variable in list(os.environ):
    if variable.startswith("PENSTOCK_") or variable.lower().endswith("_proxy"):
        del os.environ[variable]


def wait_for(condition, pause=0.05):
    """Gives the first true result."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {WAIT_SECONDS} s"
        time.sleep(pause)
    return result


@dataclass
class Server:
    url: str
    admin_token: str
    process: subprocess.Popen | None = None

    @property
    def port(self):
        return int(self.url.rsplit(":", 1)[1])

    def request(self, method, path, **options):
        """Sends as the admin, and fails on any status but success."""
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        reply = requests.request(method, self.url + path, headers=headers, timeout=WAIT_SECONDS, **options)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply

    def token(self, namespace="default", **grant):
        """For writing, unless given `scopes`."""
        grant = {"scopes": ["write"], **grant}
        return self.request("POST", f"/v1/namespaces/{namespace}/tokens", json=grant).json()["token"]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(WAIT_SECONDS) == 0

    def events(self, **params):
        reply = self.request("GET", "/v1/events", params={"format": "ndjson", **params})
        return [json.loads(line) for line in reply.content.splitlines()]


class Servers:
    """Starts processes with the same variables, and kills them all on leaving its `with`."""

    def __init__(self, folder, variables=None):
        assert BINARY, "PENSTOCK_BINARY names no program; run these tests with `make test-tools`"
        self.folder, self.variables, self.processes = folder, variables or {}, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, *flags):
        folder = self.folder / f"server-{len(self.processes)}"
        folder.mkdir()
        command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", folder / "data", *flags]
        variables = {**os.environ, "PENSTOCK_ADMIN_TOKEN": secrets.token_hex(16), **self.variables}
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        self.processes.append(process)

        def listening():
            log = (folder / "log").read_text()
            assert process.poll() is None, log
            return re.search(r'listening url="(.+?)"', log)

        return Server(wait_for(listening, pause=0.02)[1], variables["PENSTOCK_ADMIN_TOKEN"], process)


@pytest.fixture
def start_server(tmp_path):
    """Gives a function that takes more flags for `penstock serve`."""
    with Servers(tmp_path) as servers:
        yield servers.start


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="module")
def environment():
    """The name of one on the local servers, which is deleted afterwards."""
    assert CLUSTER and LOADTEST, "run these tests with `make test-tools`"
    name = f"tools-{secrets.token_hex(4)}"
    yield name
    delete = [BINARY, "environment", "delete", name, "--yes"]
    # It is refused until the leases of any worker that was killed have expired.
    wait_for(
        lambda: subprocess.run(delete, env=os.environ | CLUSTER, timeout=WAIT_SECONDS).returncode == 0,
        pause=1,
    )
