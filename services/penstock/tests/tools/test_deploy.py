"""Checks the files in deploy/ with their own tools, and the settings in them with the program."""

import json
import os
import re
import secrets
import shlex
import socket
import subprocess
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import yaml

from conftest import BINARY, CLUSTER, WAIT_SECONDS, Server, Servers, wait_for

ROOT = Path(__file__).parents[4]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
UNIT = (DEPLOY / "systemd/penstock.service").read_text()
ROLES = ["ingest", "worker", "query"]


def run(*command, env=None, **options):
    env = os.environ | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=WAIT_SECONDS, **options)


def output(*command, **options):
    """Fails on a warning too."""
    done = run(*command, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, log, is_ready):
    def is_serving():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return is_ready()

    with open(log, "wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_for(is_serving)
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def tools():
    assert "DEPLOY_TOOLS" in os.environ, "run these tests with `make test-tools`"
    return Path(os.environ["DEPLOY_TOOLS"])


def read_compose(tools, secrets_file):
    files = ["--env-file", secrets_file, "--file", DEPLOY / "compose.yaml"]
    return run(tools / "docker-compose", *files, "config", "--format=json")


@pytest.fixture(scope="module")
def services(tools, tmp_path_factory):
    secrets_file = tmp_path_factory.mktemp("compose") / ".env"
    run(DEPLOY / "compose/make-secrets.sh", secrets_file, check=True)
    done = read_compose(tools, secrets_file)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def manifests(tools):
    return output(tools / "kubectl", "kustomize", DEPLOY / "kubernetes")


def of_kind(manifests, kind):
    return [manifest for manifest in yaml.safe_load_all(manifests) if manifest["kind"] == kind]


def image_variables():
    return dict(re.findall(r"^ENV (\w+)=(\S+)$", DOCKERFILE, re.MULTILINE))


def image_command():
    return json.loads(re.search(r"^CMD (.+)", DOCKERFILE, re.MULTILINE)[1])


def assert_serve_accepts(arguments, variables):
    """Gives a bad admin token, which `serve` checks after reading all else and before opening anything."""
    known = re.findall(r"\[env: (\w+)", " ".join(output(BINARY, "serve", "--help").split()))
    assert {name for name in variables if name.startswith("PENSTOCK_")} <= set(known)
    # The log exporter starts earlier, and must not look for the deployment's hosts.
    with socket.create_server(("127.0.0.1", 0)) as nowhere:
        address = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        variables = {name: re.sub(r"^http://[\w.-]+:\d+", address, text) for name, text in variables.items()}
        done = run(BINARY, *arguments, env=variables | {"PENSTOCK_ADMIN_TOKEN": "short"})
    assert "the admin token needs at least" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["serve", "--role=worker"], {}),
        (["serve"], {"PENSTOCK_ROLE": "worker"}),
        (["serve"], {"PENSTOCK_ROLES": "wroker"}),
        (["serve"], {"PENSTOCK_ENVIRONMENT": "Not a name"}),
    ],
)
def test_a_wrong_setting_would_be_noticed(arguments, variables):
    with pytest.raises(AssertionError):
        assert_serve_accepts(arguments, variables)


def test_the_dockerfile_is_clean_and_its_settings_are_real(tools):
    assert output(tools / "dockerfile-utils", "lint", DEPLOY / "Dockerfile") == ""
    assert_serve_accepts(image_command(), image_variables())


def test_the_image_is_built_with_the_workspace_s_rust_and_tagged_with_its_version(services, manifests):
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
    assert f"FROM rust:{workspace['package']['rust-version']}-" in DOCKERFILE
    context = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {member.split("/")[0] for member in workspace["members"]} <= set(context)
    images = re.findall(r"\bpenstock:\d[\d.]*", json.dumps(services) + manifests + DOCKERFILE)
    assert set(images) == {f"penstock:{workspace['package']['version']}"}


@pytest.mark.parametrize("role", ROLES)
def test_the_settings_in_compose_are_real(services, role):
    assert services[role]["environment"]["PENSTOCK_ROLES"] == role
    assert_serve_accepts(image_command(), image_variables() | services[role]["environment"])


def test_compose_s_roles_make_a_cluster_on_the_local_servers(services, environment, tmp_path):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    output(DEPLOY / "compose/make-bucket.sh", f"{endpoint}/{CLUSTER['PENSTOCK_BLOBS'].removeprefix('s3://')}")
    local = CLUSTER | {"PENSTOCK_ENVIRONMENT": environment, "PENSTOCK_S3_ENDPOINT": endpoint}
    # The roles differ in nothing else. The S3 keys are the local server's, and the logs stay here, as text.
    settings = {
        name: text
        for name, text in services["query"]["environment"].items()
        if name.startswith("PENSTOCK_") and "_LOG" not in name
    }
    with Servers(tmp_path, settings | local | {"PENSTOCK_FLUSH_AGE": "200ms"}) as servers:
        ingest, worker, query = (servers.start("--roles", role) for role in ROLES)
        ingest.request("PUT", "/v1/devices/cam-1/blobs/still", data=b"pixels")
        wait_for(lambda: query.request("GET", "/v1/status").json()["lag"] == 0, pause=0.5)
        assert query.request("GET", "/v1/devices/cam-1/blobs/still").content == b"pixels"
        for server in query, worker, ingest:
            server.stop()


def test_compose_mounts_what_exists_and_publishes_only_on_loopback(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    sources = [mount["source"] for mount in mounts if mount["type"] == "bind"]
    assert sources and [source for source in sources if not Path(source).exists()] == []
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_compose_has_no_default_secrets(tools, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for file in first, second:
        run(DEPLOY / "compose/make-secrets.sh", file, check=True)
    lines = first.read_text().splitlines()
    assert len(lines) == 3 and set(lines).isdisjoint(second.read_text().splitlines())
    assert first.stat().st_mode & 0o777 == 0o600
    run(DEPLOY / "compose/make-secrets.sh", first, check=True)
    assert first.read_text().splitlines() == lines
    for missing in lines:
        second.write_text("\n".join(line for line in lines if line != missing))
        done = read_compose(tools, second)
        assert done.returncode != 0 and "run deploy/compose/make-secrets.sh" in done.stderr


def test_prometheus_s_tokens_are_made_once_and_again_if_revoked(server, tmp_path):
    def make():
        variables = {
            "PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}",
            "PENSTOCK_URL": server.url,
            "PENSTOCK_ADMIN_TOKEN": server.admin_token,
        }
        run(DEPLOY / "compose/make-tokens.sh", tmp_path, env=variables, check=True)
        metrics, read = ((tmp_path / f"{scope}-token").read_text().strip() for scope in ["metrics", "read"])
        Server(server.url, metrics).request("GET", "/metrics")
        Server(server.url, read).request("GET", "/v1/devices")
        return {metrics, read}

    first = make()
    assert make() == first
    for token in server.request("GET", "/v1/namespaces/default/tokens").json()["tokens"]:
        server.request("DELETE", f"/v1/namespaces/default/tokens/{token['id']}")
    assert make().isdisjoint(first)


def test_the_gateway_sends_every_route_to_a_role_that_serves_it(tools, start_server, tmp_path):
    ingest, query = (start_server("--roles", f"worker,{role}") for role in ["ingest", "query"])
    port, site = free_port(), (DEPLOY / "compose/gateway.conf").read_text()
    for there, here in [
        ("ingest:8080 resolve", f"127.0.0.1:{ingest.port}"),
        ("query:8080 resolve", f"127.0.0.1:{query.port}"),
        ("listen 8080", f"listen 127.0.0.1:{port}"),
    ]:
        assert there in site
        site = site.replace(there, here)
    config = tmp_path / "nginx.conf"
    # Run by root, it would look for a group `nobody`, which Debian lacks. Others ignore `user`.
    alone = f"daemon off; master_process off; user root; pid {tmp_path}/pid;"
    config.write_text(f"{alone} events {{}} http {{ {site} }}")
    gateway, log = f"http://127.0.0.1:{port}", tmp_path / "nginx.log"

    def status(url, method, path):
        path = re.sub(r"\{\w+}", "a%2Fb", path.replace("{asset}", "main.js"))
        return requests.request(method, url + path, timeout=WAIT_SECONDS).status_code

    command = [tools / "nginx", "-e", "stderr", "-c", config]
    with running(command, log, lambda: status(gateway, "GET", "/ready") == 200):
        paths = query.request("GET", "/openapi.json").json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        # With no token, a route that a process has gives 401, and one that it lacks 404 or 405.
        assert {status(query.url, *route) for route in routes} >= {401, 404, 405}
        assert [route for route in routes if status(gateway, *route) not in (200, 204, 401)] == []

        # Over nginx's own limit on a body.
        lines = (f"env,device=pump-1 temp=21.5 {1_700_000_000 + at}\n".encode() for at in range(30_000))
        reply = Server(gateway, ingest.admin_token).request("POST", "/v1/events", data=b"".join(lines))
        assert reply.json()["accepted"] == 30_000


@pytest.fixture
def kubectl(tools, tmp_path):
    """Runs kubectl against a real API server, with no node and no controller."""
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    token, key, certificate = secrets.token_hex(16), tmp_path / "key.pem", tmp_path / "apiserver.crt"
    run("openssl", "genrsa", "-out", key, "2048", check=True)
    (tmp_path / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    store = [
        tools / "etcd",
        f"--data-dir={tmp_path}/etcd",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
    ]
    api = [
        tools / "kube-apiserver",
        f"--etcd-servers={etcd}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={tmp_path}",
        f"--token-auth-file={tmp_path}/tokens.csv",
        "--service-account-issuer=test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    url = f"https://127.0.0.1:{port}"
    client = [
        tools / "kubectl",
        f"--kubeconfig={os.devnull}",
        f"--cache-dir={tmp_path}/cache",
        f"--server={url}",
        f"--certificate-authority={certificate}",
        f"--token={token}",
    ]

    def is_ready():
        headers = {"Authorization": f"Bearer {token}"}
        return requests.get(f"{url}/readyz", headers=headers, verify=certificate, timeout=WAIT_SECONDS).ok

    with (
        running(
            store, tmp_path / "etcd.log", lambda: requests.get(f"{etcd}/health", timeout=WAIT_SECONDS).ok
        ),
        running(api, tmp_path / "api.log", is_ready),
    ):
        yield lambda *arguments, **options: output(*client, *arguments, **options)


def test_an_api_server_takes_the_manifests_under_the_restricted_standard(kubectl, manifests):
    kubectl("create", "namespace", "penstock")
    kubectl("label", "namespace", "penstock", "pod-security.kubernetes.io/warn=restricted")
    apply = ["apply", "--namespace=penstock", "--validate=strict", "--filename=-"]
    # A role at a time, as in an upgrade.
    assert kubectl(*apply, "--selector=!app.kubernetes.io/component", input=manifests).startswith("configmap")
    for role in ROLES:
        created = kubectl(*apply, f"--selector=app.kubernetes.io/component={role}", input=manifests)
        assert created.count(f"/penstock-{role} created") == 3
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        kubectl(*apply, input=manifests.replace("runAsNonRoot: true", "runAsNonRoot: false"))


def test_each_role_s_pods_have_real_settings_and_probes(manifests, server):
    [settings] = of_kind(manifests, "ConfigMap")
    pods = {
        pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod
        for pod in (deployment["spec"]["template"] for deployment in of_kind(manifests, "Deployment"))
    }
    assert sorted(pods) == sorted(ROLES)
    for role, pod in pods.items():
        [container] = pod["spec"]["containers"]
        assert f"--roles={role}" in container["args"]
        assert {"configMapRef": {"name": settings["metadata"]["name"]}} in container["envFrom"]
        own = {variable["name"]: variable.get("value", "from-the-pod") for variable in container["env"]}
        assert_serve_accepts(container["args"], image_variables() | settings["data"] | own)
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            assert requests.get(server.url + container[probe]["httpGet"]["path"], timeout=WAIT_SECONDS).ok
    selectors = [service["spec"]["selector"] for service in of_kind(manifests, "Service")]
    assert [role for role, pod in pods.items() if pod["metadata"]["labels"] not in selectors] == []


def test_systemd_takes_the_unit_and_finds_it_confined(tmp_path):
    unit = tmp_path / "penstock.service"
    unit.write_text(UNIT.replace("/usr/local/bin/penstock", BINARY))
    assert output("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""
    # An exposure of 2.0 out of 10 at most.
    output("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    _, *arguments = shlex.split(re.search(r"^ExecStart=(.+)", UNIT, re.MULTILINE)[1])
    assert_serve_accepts(arguments, dict(re.findall(r"^Environment=(\w+)=(.+)", UNIT, re.MULTILINE)))
