"""Parquet exports open in DuckDB and pandas, with proper types."""

import duckdb
import pandas


def export(server, folder, route="/v1/events", **params):
    path = folder / "export.parquet"
    path.write_bytes(server.request("GET", route, params={"format": "parquet", **params}).content)
    return str(path)


def test_each_field_has_its_type_even_when_it_changes(server, tmp_path):
    first = {"temp": 21.5, "count": 3, "on": True, "state": 1, "id": 2**53 + 1, "big": 2**64 - 1, "list": [1]}
    second = {"temp": 22, "count": -4, "state": "broken", "id": 0.5, "note": "é" * 70_000}
    events = [
        {"device": "a", "time": "2024-01-01T00:00:00.000000001Z", "tags": {"site": "n"}, "values": first},
        {"device": "b", "time": "2024-01-02T00:00:00Z", "values": second},
    ]
    server.request("POST", "/v1/events", json=events)
    path = export(server, tmp_path)

    table = duckdb.read_parquet(path)
    assert dict(zip(table.columns, map(str, table.types), strict=True)) == {
        "device": "VARCHAR",
        "kind": "VARCHAR",
        "time": "TIMESTAMPTZ_NS",
        "tags.site": "VARCHAR",
        "values.big": "UBIGINT",
        "values.count": "BIGINT",
        "values.id": "DOUBLE",
        "values.id:integer": "BIGINT",
        "values.list": "JSON",
        "values.note": "VARCHAR",
        "values.on": "BOOLEAN",
        "values.state": "BIGINT",
        "values.state:text": "VARCHAR",
        "values.temp": "DOUBLE",
    }
    assert table.select("* exclude (kind, time)").fetchall() == [
        ("a", "n", 2**64 - 1, 3, None, 2**53 + 1, "[1]", None, True, 1, None, 21.5),
        ("b", None, None, -4, 0.5, None, None, second["note"], None, None, "broken", 22.0),
    ]
    frame = pandas.read_parquet(path)
    assert list(frame["time"]) == [pandas.Timestamp(event["time"]) for event in events]
    assert list(frame["values.temp"]) == [21.5, 22.0]
    assert len(pandas.read_parquet(export(server, tmp_path, "/v1/latest"))) == 2
    assert len(pandas.read_parquet(export(server, tmp_path, device="none"))) == 0


def test_several_row_groups_make_one_file(server, tmp_path):
    count, padding = 12_000, "x" * 2000
    lines = (f'env,device=d{n % 7} n={n}i,padding="{padding}" {1_700_000_000 + n}' for n in range(count))
    server.request("POST", "/write", data="\n".join(lines))
    path = export(server, tmp_path)
    groups = duckdb.execute("select count(distinct row_group_id) from parquet_metadata(?)", [path])
    assert groups.fetchone()[0] > 1
    assert list(pandas.read_parquet(path)["values.n"]) == list(range(count))
