"""The client commands: their manual's examples, and TLS with a certificate from OpenSSL."""

import os
import subprocess
from pathlib import Path

from test_docs import examples

from conftest import BINARY


def run(command, server, **options):
    variables = {
        "PENSTOCK_URL": server.url,
        "PENSTOCK_ADMIN_TOKEN": server.admin_token,
        "PATH": f"{Path(BINARY).resolve().parent}:{os.environ['PATH']}",
    }
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, **options)


def test_the_manuals_examples(server, tmp_path):
    done = run(["sh", "-euc", "\n".join(examples("command-line.md", "sh"))], server, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert '"temp":21.5' in done.stdout and "Revoked 1 token." in done.stdout
    assert (tmp_path / "may.parquet").read_bytes().endswith(b"PAR1")
    assert len((tmp_path / "tokens.csv").read_text().splitlines()) == 3


def test_a_private_certificate_is_trusted_only_when_named(start_server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "-x509 -nodes -days 1 -subj /CN=test -newkey rsa:2048"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = ["openssl", "req", *options.split(), *extensions.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True)
    server = start_server("--tls-cert", cert, "--tls-key", key)
    refused = run(["penstock", "namespace", "list"], server)
    assert refused.returncode == 1 and "--ca-cert" in refused.stderr
    assert '"default"' in run(["penstock", "namespace", "list", "--ca-cert", cert], server).stdout
