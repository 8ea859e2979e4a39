"""Drives the console in headless Chromium."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

FILES = Path(__file__).parents[3] / "query" / "console"
OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MARKUP = '<img src=x onerror="alert(1)">'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium, or set CHROMIUM to the path of Chromium or Chrome"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)


def is_fault(message):
    """Chromium also logs each 4xx reply as an error."""
    return message.type == "error" and "Failed to load resource" not in message.text


@pytest.fixture
def page(browser, server):
    """Fails the test on a script error, a dialog, a broken policy, or a token in a URL."""
    page, faults, urls = browser.new_page(base_url=server.url), [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda said: is_fault(said) and faults.append(said.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert faults == []
    assert [url for url in urls if not url.startswith(f"{server.url}/")] == []
    assert [url for url in urls if server.admin_token in url or "pst_" in url] == []


def sign_in(page, token, place="", **params):
    page.goto(f"/#/{place}?{urlencode(params)}")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def send(server, *events, **params):
    server.request("POST", "/v1/events", json=events, params=params)


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_every_file_is_served_under_a_strict_policy(server):
    paths = {file: f"/console/{file.name}" for file in FILES.iterdir() if file.name != "biome.json"}
    for file, path in (paths | {FILES / "index.html": "/"}).items():
        reply = requests.get(server.url + path, timeout=60)
        assert reply.content == file.read_bytes(), path
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert requests.get(f"{server.url}/console/..%2FCargo.toml", timeout=60).status_code == 404


def test_signing_in_and_out(page, server):
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown, revoked or expired")
    sign_in(page, server.token(scopes=["write"]))
    expect(page.get_by_role("alert")).to_contain_text("lacks the scope read")
    sign_in(page, server.token(scopes=["read"]))
    expect(page.locator(".verdict")).to_contain_text("Healthy")
    page.reload()
    expect(card(page, "Partitions").locator("tbody tr")).to_have_count(16)
    expect(page.locator(".scope")).to_have_text("Namespacedefault")
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_empty_namespace_shows_a_command_that_works(page, server):
    server.request("POST", "/v1/namespaces", json={"name": "ada"})
    send(server, {"device": "elsewhere", "temp": 1})
    sign_in(page, server.admin_token, "devices")
    expect(page.get_by_role("link", name="elsewhere")).to_be_visible()
    page.get_by_label("Namespace").select_option("ada")
    command = page.locator("pre").inner_text()
    variables = os.environ | {"PENSTOCK_TOKEN": server.admin_token}
    subprocess.run(["sh", "-c", command], env=variables, check=True, timeout=60)
    page.get_by_role("link", name="pump-1").click()
    expect(card(page, "Latest values")).to_contain_text("motor.rpm900")
    assert [event["device"] for event in server.events(namespace="ada")] == ["pump-1"]


def test_devices_are_paged_and_searched(page, server):
    names = [f"pump-{number:03}" for number in range(120)]
    send(server, *({"device": name, "temp": 1} for name in names))
    sign_in(page, server.admin_token, "devices")
    listed = page.locator("tbody a")
    for turn, shown in ("Next", names[:50]), ("Next", names[50:100]), ("Previous", names[100:]):
        expect(listed).to_have_text(shown)
        page.get_by_role("button", name=turn).click()
    expect(listed).to_have_text(names[50:100])
    page.get_by_role("searchbox").fill("pump-01")
    expect(listed).to_have_text(names[10:20])
    page.reload()
    expect(listed).to_have_text(names[10:20])
    page.get_by_role("searchbox").fill("valve")
    expect(page.get_by_text("No device matches")).to_be_visible()


def test_senders_text_stays_text(page, server):
    send(server, {"device": "<script>", "kind": MARKUP, "tags": {MARKUP: MARKUP}, "values": {MARKUP: 1}})
    send(server, {"device": "../a?b=c&d#e %41+", "note": MARKUP})
    headers = {"Authorization": f"Bearer {server.admin_token}"}
    faulty = {"device": "<script>", "time": "<b>noon</b>", "temp": 1}
    assert (
        requests.post(f"{server.url}/v1/events", json=faulty, headers=headers, timeout=60).status_code == 400
    )
    made_by_senders = page.locator("body script, main img, td b")

    sign_in(page, server.admin_token, "devices")
    page.get_by_role("link", name="../a?b=c&d#e %41+").click()
    expect(card(page, "Latest values")).to_contain_text("<img src=x")
    page.go_back()
    page.get_by_role("link", name="<script>").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Devices / <script>")
    expect(page.locator("figcaption")).to_have_text([MARKUP])
    expect(card(page, "Live events")).to_contain_text(MARKUP)
    expect(made_by_senders).to_have_count(0)

    page.get_by_role("link", name="Its rejects").click()
    expect(page.locator("td pre")).to_contain_text("<b>noon</b>")
    expect(page.locator("tbody a")).to_have_text(["<script>"])
    expect(made_by_senders).to_have_count(0)
    page.get_by_label("Reason").select_option("syntax")
    expect(page.get_by_text("No rejects match")).to_be_visible()


def test_numbers_and_times_are_exact_stored_and_live(page, server):
    stored, live = "2024-05-01T10:00:00.123456789Z", "2024-05-01T10:00:01.000000001Z"
    send(server, {"device": "meter", "time": stored, "total": 2**64 - 1, "list": [2**53 + 1]})
    sign_in(page, server.admin_token, "device", id="meter")
    expect(page.locator("dd")).to_have_text([f"[{2**53 + 1}]", stored, str(2**64 - 1), stored])
    page.locator(".area").hover()
    expect(page.locator(".tip")).to_contain_text(str(2**64 - 1))

    expect(page.get_by_role("status")).to_have_text("Live")
    send(server, {"device": "other", "total": 1}, {"device": "meter", "time": live, "total": 1 - 2**63})
    rows = card(page, "Live events").locator("tbody tr")
    expect(rows).to_have_text([f"{live}telemetrytotal {1 - 2**63}", re.compile(stored)])


def test_charts_show_the_chosen_range_and_series(page, server):
    now, odd = int(time.time()), 'say "hi" \\ `x`'
    readings = [(600, odd, 10), (600, "b", 30), (3 * 3600, odd, -5)]
    send(
        server, *({"device": "d", "time": now - age, "tags": {odd: tag}, "t": t} for age, tag, t in readings)
    )
    sign_in(page, server.admin_token, "device", id="d")
    chart = page.locator(".area svg")
    expect(chart).to_have_accessible_name("t, from 10 to 30")
    page.locator(".area").hover()
    expect(page.locator(".tip")).to_contain_text("Greatest30Mean20Least10Values2")
    page.get_by_role("button", name="6h").click()
    expect(chart).to_have_accessible_name("t, from -5 to 30")
    page.get_by_label("Series").select_option(f"telemetry, {odd}={odd}")
    expect(chart).to_have_accessible_name("t, from -5 to 10")

    area = page.locator(".area")
    across = [{"x": share * area.bounding_box()["width"], "y": 20} for share in (0.4, 0.6)]
    area.drag_to(area, source_position=across[0], target_position=across[1])
    expect(chart).to_have_accessible_name("t, from -5 to -5")
    page.get_by_label("From", exact=True).fill("2020-01-01T00:00")
    page.get_by_label("To", exact=True).fill("2020-01-02T00:00")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_text("No values in this range")).to_be_visible()


def test_a_bound_token_sees_its_device_until_it_is_revoked(page, server):
    send(server, {"device": "mine", "temp": 1}, {"device": "theirs", "temp": 2})
    sign_in(page, server.token(scopes=["read"], device="mine"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Devices / mine")
    expect(page.locator("nav a")).to_have_text(["Devices", "Rejects"])
    page.goto("/#/device?id=theirs")
    expect(card(page, "Latest values")).to_contain_text('This token is for the device "mine"')
    page.goto("/#/device?id=mine")
    expect(page.get_by_role("status")).to_have_text("Live")
    server.request("DELETE", "/v1/namespaces/default/tokens?device=mine")
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_an_outage_is_shown_and_passes(page, server):
    sign_in(page, server.admin_token)
    expect(page.locator(".verdict")).to_contain_text("Healthy")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. What follows is out of date.")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_health_notices_lag_that_stands(browser, start_server):
    server = start_server("--flush-age", "1h")
    send(server, {"device": "d", "temp": 1})
    with browser.new_page(base_url=server.url) as page:
        page.clock.install()
        sign_in(page, server.admin_token)
        expect(page.locator(".verdict")).to_contain_text("Healthy")
        page.clock.fast_forward("03:00")
        expect(page.locator(".verdict")).to_contain_text("Not storing")
        server.request("POST", "/v1/flush")
        expect(page.locator(".verdict")).to_contain_text("Healthy")
