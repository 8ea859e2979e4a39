"""Sends generated requests to every described route: no 5xx, and replies of the described shapes."""

import json
import subprocess
import sys
from pathlib import Path

# A rule makes the server call a URL, a stream never ends, and schemathesis cannot write protobuf.
LEFT_OUT = ("/v1/rules", "/v1/stream", "/v1/prometheus/read")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests(server, tmp_path):
    document = server.request("GET", "/openapi.json").json()
    paths = {path: item for path, item in document["paths"].items() if not path.startswith(LEFT_OUT)}
    # It would delete the namespace that the other requests use, or set limits on it.
    paths["/v1/namespaces/spare"] = spare = dict(paths.pop("/v1/namespaces/{namespace}"))
    for operation in spare.values():
        del operation["parameters"]
    for operation in (operation for item in paths.values() for operation in item.values()):
        # A long poll would only spend the time.
        operation["parameters"] = [each for each in operation.get("parameters", []) if each["name"] != "wait"]
    (tmp_path / "openapi.json").write_text(json.dumps(document | {"paths": paths}))
    server.request("POST", "/v1/namespaces", json={"name": "spare", "partitions": 1})
    server.request("POST", "/v1/events", data="env,device=pump-1,site=north temp=21.5,on=true")

    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", server.url]
    command += ["--header", f"Authorization: Bearer {server.admin_token}", "--checks", CHECKS]
    command += ["--phases", "examples,fuzzing", "--max-examples", "25", "--seed", "1", "--max-redirects", "0"]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    server.request("GET", "/ready")
