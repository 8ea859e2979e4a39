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
for variable in list(os.environ):
    if variable.startswith("PENSTOCK_") or variable.lower().endswith("_proxy"):
        del os.environ[variable]


@dataclass
class Server:
    url: str
    admin_token: str

    @property
    def port(self):
        return int(self.url.rsplit(":", 1)[1])

    def request(self, method, path, **options):
        """Sends as the admin, and fails on any status but success."""
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        reply = requests.request(method, self.url + path, headers=headers, timeout=WAIT_SECONDS, **options)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply

    def token(self, **grant):
        """A token of the namespace `default`; for writing, unless given `scopes`."""
        grant = {"scopes": ["write"], **grant}
        return self.request("POST", "/v1/namespaces/default/tokens", json=grant).json()["token"]

    def events(self, **params):
        reply = self.request("GET", "/v1/events", params={"format": "ndjson", **params})
        return [json.loads(line) for line in reply.content.splitlines()]


@pytest.fixture
def start_server(tmp_path):
    """Gives a function that takes more flags for `penstock serve`."""
    assert BINARY, "PENSTOCK_BINARY names no program; run these tests with `make test-tools`"
    processes = []

    def start(*flags):
        folder, token = tmp_path / f"server-{len(processes)}", secrets.token_hex(16)
        folder.mkdir()
        command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", folder / "data", *flags]
        with open(folder / "log", "wb") as log:
            environment = {**os.environ, "PENSTOCK_ADMIN_TOKEN": token}
            processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        deadline = time.monotonic() + WAIT_SECONDS
        while not (found := re.search(r'listening url="(.+?)"', log := (folder / "log").read_text())):
            assert processes[-1].poll() is None and time.monotonic() < deadline, log
            time.sleep(0.02)
        return Server(found[1], token)

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def server(start_server):
    return start_server()
