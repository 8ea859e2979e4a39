"""Runs the examples of the pages about writing."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[4] / "docs"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def run_shell(page, server, folder):
    variables = {
        "PENSTOCK_URL": server.url,
        "PENSTOCK_TOKEN": server.token(),
        "PENSTOCK_ADMIN_TOKEN": server.admin_token,
    }
    command = ["sh", "-euc", "\n".join(examples(page, "sh"))]
    return subprocess.check_output(command, env=os.environ | variables, cwd=folder, text=True, timeout=60)


def test_sending_with_curl(server, tmp_path):
    printed = run_shell("sending.md", server, tmp_path)
    assert '"device":"007","kind":"telemetry","time":"2024-01-31T11:00:00Z"' in printed
    values = {event["device"]: event["values"] for event in server.events()}
    assert values.pop("cam-1")["content_type"] == "image/jpeg"
    assert values == {"pump-1": {"temp": 21.5, "motor.rpm": 900}, "00000000000000a1": {"temp": 21.5}}


def test_sending_with_python(server):
    [example] = examples("sending.md", "python")
    assert re.findall(r"https?://[^\"]*", example) == ["http://127.0.0.1:8080"]
    example = example.replace("http://127.0.0.1:8080", server.url).replace("pst_...", server.token())
    assert subprocess.check_output([sys.executable, "-c", example], text=True, timeout=60) == "200\n"
    assert [event["values"] for event in server.events(device="pico-1")] == [{"temp": 21.5}]


def test_each_listed_form_of_time_is_read(server):
    table = (DOCS / "sending.md").read_text().split("| Form | Examples |")[1].split("\n\n")[0]
    records = [{"device": "a", "time": form.strip('"')} for form in re.findall("`(.+?)`", table)]
    events = server.request("POST", "/v1/events?dry_run", json=records).json()["events"]
    assert {event["time"][:10] for event in events} == {"2024-05-01", "2024-01-31"}


def test_managing_tokens(server, tmp_path):
    run_shell("tokens.md", server, tmp_path)
    tokens = server.request("GET", "/v1/namespaces/ada/tokens").json()["tokens"]
    assert {token["device"] for token in tokens} == {"pump-1", "meter-1", None}
