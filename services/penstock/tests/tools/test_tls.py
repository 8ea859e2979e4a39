"""HTTPS, with a certificate and a client from OpenSSL."""

import socket
import ssl
import subprocess

import pytest
import requests


@pytest.mark.parametrize(
    ("key_type", "version"),
    [("rsa:2048", ssl.TLSVersion.TLSv1_2), ("ec -pkeyopt ec_paramgen_curve:P-256", ssl.TLSVersion.TLSv1_3)],
)
def test_a_device_writes_over_tls(start_server, tmp_path, key_type, version):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = f"-x509 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -newkey {key_type}"
    subprocess.run(["openssl", "req", *options.split(), "-out", cert, "-keyout", key], check=True)
    server = start_server("--tls-cert", cert, "--tls-key", key)
    context = ssl.create_default_context(cafile=cert)
    context.minimum_version = context.maximum_version = version

    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{server.port}/health", timeout=20)
    head = f"POST /v1/devices/a/events HTTP/1.0\r\nAuthorization: Bearer {server.admin_token}\r\n"
    plain = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as stream:
        stream.sendall(f'{head}Content-Length: 7\r\n\r\n{{"t":1}}'.encode())
        assert stream.makefile().read().startswith("HTTP/1.0 200")
    events = server.request("GET", "/v1/events", verify=cert).json()["events"]
    assert [event["values"] for event in events] == [{"t": 1}]
