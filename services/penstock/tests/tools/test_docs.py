"""Runs the examples of the README and the manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import BINARY

DOCS = Path(__file__).parents[4] / "docs"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def run_shell(page, server, folder, **more):
    variables = {
        "PENSTOCK_URL": server.url,
        "PENSTOCK_TOKEN": server.token(scopes=["read", "write", "manage"]),
        "PATH": f"{Path(BINARY).resolve().parent}:{os.environ['PATH']}",
        "PENSTOCK_ADMIN_TOKEN": server.admin_token,
    } | more
    script = "\n".join(examples(page, "sh")).replace("http://127.0.0.1:8080", server.url)
    command = ["sh", "-euc", script]
    return subprocess.check_output(command, env=os.environ | variables, cwd=folder, text=True, timeout=60)


def test_the_quick_start(server, tmp_path):
    printed = run_shell("../README.md", server, tmp_path)
    assert '"accepted":1' in printed and '"motor.rpm"' in printed and '"mean":21.5' in printed
    assert (tmp_path / "month.parquet").read_bytes().endswith(b"PAR1")


def test_reading(server, tmp_path):
    server.request("POST", "/v1/events", data="env,device=pump-1,site=north temp=31.5,battery=5")
    printed = run_shell("reading.md", server, tmp_path)
    assert printed.count('"temp":31.5') == 2 and '"p95":31.5' in printed and '"rejects":[]' in printed
    assert (tmp_path / "month.parquet").read_bytes().endswith(b"PAR1")


@pytest.mark.parametrize(
    ("page", "reply"),
    [("erasure.md", '"compacted":true'), ("rules.md", "whsec_"), ("limits.md", '"rate_limit":10')],
)
def test_administration(server, tmp_path, page, reply):
    token = server.request("POST", "/v1/namespaces/default/tokens", json={"scopes": ["write"]}).json()
    printed = run_shell(page, server, tmp_path, TOKEN_ID=token["id"])
    assert reply in printed and '"error"' not in printed


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall("^#+ (.+)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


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


def test_a_stream_and_a_consumer(server, tmp_path):
    variables = os.environ | {"PENSTOCK_TOKEN": server.token(scopes=["read"])}
    for example in examples("streams.md", "sh"):
        command = ["timeout", "60", "sh", "-euc", example.replace("http://127.0.0.1:8080", server.url)]
        with subprocess.Popen(
            command, env=variables, cwd=tmp_path, stdout=subprocess.PIPE, text=True
        ) as reader:
            # Each example's first line says that it is listening.
            assert reader.stdout.readline().strip() in (": subscribed", '{"name":"billing","lag":0}')
            server.request("POST", "/v1/devices/pump-1/events", json={"temp": 21.5})
            assert any('"temp":21.5' in line for line in reader.stdout)
            reader.terminate()


def shown_commands():
    """Those of every page and every `--help`, also those that need a cluster or a file."""
    pages = [page.read_text() for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]]
    texts = [
        block for page in pages for block in re.findall(r"^```(?:sh|console)\n(.*?)^```$", page, re.S | re.M)
    ]
    for name in re.findall(r"^  ([a-z]+)  ", subprocess.check_output([BINARY, "--help"], text=True), re.M):
        texts.append(subprocess.check_output([BINARY, "help", name], text=True).partition("Examples:")[2])
    # A word, which may have quoted parts, up to a pipe, a redirection or a comment.
    word = r"""(?:[^\s|>#)'"]|'[^']*'|"[^"]*")+"""
    pattern = rf"(?:^\s*|\$ |\$\(|\| |^target/release/)((?:penstock|make)(?: +{word})+)"
    return [
        shlex.split(line) for text in texts for line in re.findall(pattern, text.replace("\\\n", ""), re.M)
    ]


def test_every_command_that_is_shown_exists_with_its_flags():
    commands = shown_commands()
    assert len(commands) > 60
    for program, *words in commands:
        command = [BINARY, *words, "--help"] if program == "penstock" else ["make", "--dry-run", *words]
        outcome = subprocess.run(command, cwd=DOCS.parent, capture_output=True, text=True, check=False)
        assert outcome.returncode == 0, f"{program} {words}: {outcome.stderr}"
