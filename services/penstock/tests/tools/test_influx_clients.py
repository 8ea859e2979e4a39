"""InfluxDB's own Python clients, given nothing but an address and a token."""

import pytest
from influxdb import InfluxDBClient as V1Client
from influxdb.exceptions import InfluxDBClientError
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

TAGS = {"site": "north, by the=gate"}
VALUES = {"temp": 21.0, "count": 2**63 - 1, "open": True, "note": 'said "hi"\\ 温'}
POINT = {"measurement": "env", "tags": {"device": "pump 1", **TAGS}, "fields": VALUES}
NANOS = 1714557600123456789
EVENT = {
    "device": "pump 1",
    "kind": "env",
    "time": "2024-05-01T10:00:00.123456789Z",
    "tags": TAGS,
    "values": VALUES,
}


@pytest.mark.parametrize("gzip", [False, True])
def test_v1_client(server, gzip):
    client = V1Client("127.0.0.1", server.port, "anyone", server.token(), "plant", gzip=gzip)
    assert client.ping()
    client.create_database("plant")
    client.write_points([{**POINT, "time": NANOS}])
    client.write_points([{**POINT, "time": 1714557601}], time_precision="s", retention_policy="autogen")
    assert server.events() == [EVENT, {**EVENT, "time": "2024-05-01T10:00:01Z"}]
    with pytest.raises(InfluxDBClientError, match="partial write"):
        client.write_points(["env,device=a temp="], protocol="line")


@pytest.mark.parametrize("gzip", [False, True])
def test_v2_client(server, gzip):
    with InfluxDBClient(server.url, server.token(), org="plant", enable_gzip=gzip) as client:
        assert client.ping() and client.version()
        writer = client.write_api(SYNCHRONOUS)
        writer.write("sensors", record=Point.from_dict({**POINT, "time": NANOS}))
        writer.write("sensors", record={**POINT, "time": 1714557601000}, write_precision=WritePrecision.MS)
        with pytest.raises(ApiException, match="not a field value"):
            writer.write("sensors", record="env,device=a temp=warm")
    events = server.events()
    assert events == [EVENT, {**EVENT, "time": "2024-05-01T10:00:01Z"}]
    assert isinstance(events[0]["values"]["temp"], float)


def test_v2_client_in_batches(server):
    with InfluxDBClient(server.url, server.token(), org="plant") as client, client.write_api() as writer:
        writer.write("sensors", record=[f"env,device=a n={n}i {NANOS + n}" for n in range(2500)])
    assert [event["values"]["n"] for event in server.events()] == list(range(2500))
