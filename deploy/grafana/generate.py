"""Writes the dashboards as JSON: `generate.py [FOLDER]`, by default into `dashboards` beside this file."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from panels import Panel, chart, choice, figure, listing, page, text_box

HERE = 'environment="$environment"'
CHOSEN = 'namespace=~"$namespace"'
SERVER_ERROR = 'status=~"5.."'
GIVEN_UP = 'outcome!="retried"'
# More lines than this make a chart unreadable.
LINES_MAX = 10

ENVIRONMENT = choice("environment", "penstock_info")
NAMESPACE = (
    choice("namespace", f"penstock_namespace_partitions{{{HERE}}}")
    .multi(True)
    .include_all(True)
    .all_value(".*")
)


def metric(name: str, *matchers: str) -> str:
    return f"penstock_{name}{{{', '.join([HERE, *matchers])}}}"


def over(operator: str, expression: str, by: str) -> str:
    return f"{operator} by ({by}) ({expression})" if by else f"{operator}({expression})"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return over("sum", f"rate({metric(name + '_total', *matchers)}[$__rate_interval])", by)


def total(name: str, *matchers: str, by: str = "") -> str:
    return over("sum", metric(name, *matchers), by)


def most(name: str, *matchers: str, by: str = "") -> str:
    """Also for what every query process reports alike, which must not be added up."""
    return over("max", metric(name, *matchers), by)


def top(expression: str) -> str:
    return f"topk({LINES_MAX}, {expression})"


def or_zero(expression: str) -> str:
    """For series that exist only once something has happened. Without any process there is still no data."""
    return f"{expression} or 0 * count({metric('info')})"


def percentile(percent: float, name: str, *matchers: str, by: str = "") -> str:
    buckets = f"rate({metric(name + '_seconds_bucket', *matchers)}[$__rate_interval])"
    return f"histogram_quantile({percent / 100:g}, {over('sum', buckets, f'le, {by}' if by else 'le')})"


def percentiles(name: str, *matchers: str) -> dict[str, str]:
    return {f"p{percent}": percentile(percent, name, *matchers) for percent in (50, 90, 99)}


def of_partition(name: str) -> str:
    return most(f"partition_{name}", CHOSEN, by="namespace, partition")


def overview() -> Dashboard:
    firing = 'ALERTS{alertstate="firing", alertname=~"Penstock.*", environment=~"$environment|"}'
    health = [
        figure(
            "Alerts firing",
            "Each has an entry in docs/runbook.md.",
            "none",
            f"count({firing}) or vector(0)",
            red=1,
        ),
        figure(
            "Writes failing",
            "Answered with 5xx. Look at pressure and the log.",
            "reqps",
            or_zero(rate("ingest_requests_refused", SERVER_ERROR)),
            red=0.001,
        ),
        figure(
            "Lag",
            "The longest wait of an acknowledged record to be stored. Look at the workers and the store.",
            "s",
            or_zero(most("partition_lag_seconds", CHOSEN)),
            orange=30,
            red=120,
        ),
        figure(
            "Pressure",
            "The worst measure. Heavy senders are slowed from 80%, and refused at 100%.",
            "percentunit",
            most("pressure_ratio"),
            orange=0.8,
            red=1,
        ),
        figure(
            "Backend calls failing",
            "Failed or timed out. The backends dashboard says which.",
            "ops",
            rate("backend_setbacks", GIVEN_UP),
            red=0.001,
        ),
        figure(
            "Reads failing",
            "Answered with 5xx.",
            "reqps",
            or_zero(rate("query_requests", SERVER_ERROR)),
            red=0.001,
        ),
    ]
    where: list[Panel] = [
        chart(
            "Alerts",
            "How many of each are firing.",
            "none",
            {"{{alertname}}": f"count by (alertname) ({firing})"},
        ).no_value("None fired"),
        chart(
            "Processes",
            "Those that answer scrapes, by role.",
            "none",
            {"{{role}} {{version}}": total("info", by="role, version")},
        ),
        chart(
            "Pressure by measure",
            "The worst process's, as a share of the limit.",
            "percentunit",
            {"{{measure}}": most("pressure_ratio", by="measure")},
            limit=1,
        ),
    ]
    events = [
        chart(
            "Events",
            "Stored follows accepted within the flush age.",
            "cps",
            {
                "accepted": rate("ingest_events_accepted", CHOSEN),
                "stored": rate("worker_events_stored", CHOSEN),
                "rejected": or_zero(rate("ingest_events_rejected", CHOSEN)),
            },
        ),
        chart(
            "Requests held back",
            "Writes that were slowed or refused whole, and requests of any kind without a valid token.",
            "reqps",
            {
                "slowed": rate("ingest_requests_paced"),
                "{{status}}": rate("ingest_requests_refused", CHOSEN, by="status"),
                "401": rate("http_unauthorized"),
            },
        ),
    ]
    delays = [
        chart(
            "Time to acknowledge",
            "From a write's headers to its 2xx.",
            "s",
            percentiles("ingest_acknowledge"),
        ),
        chart(
            "Arrival to stored",
            "For the oldest record of each flush. The scale ends at 52 s; past that, read the lag.",
            "s",
            percentiles("worker_store_delay"),
        ),
    ]
    reads = [
        chart(
            "Reads",
            "Requests to the query role, and reads that said they were behind.",
            "reqps",
            {"{{status}}": rate("query_requests", by="status"), "behind": rate("query_reads_behind")},
        ),
        chart(
            "Time to answer, p99",
            "Until the reply's headers. Consumers, flushes and compactions wait on purpose.",
            "s",
            {"{{route}}": percentile(99, "query_answer", by="route")},
        ),
    ]
    deliveries = [
        chart(
            "Open now",
            "Live streams, connections, and webhooks that wait.",
            "none",
            {
                "subscribers": total("stream_subscribers"),
                "connections": total("http_connections"),
                "webhooks pending": total("webhooks_pending"),
            },
        ),
        chart(
            "Streamed events",
            "A slow subscriber misses its oldest events.",
            "cps",
            {"sent": rate("stream_events_sent"), "dropped": rate("stream_events_dropped")},
        ),
        chart(
            "Webhooks",
            "Tries by outcome, and webhooks given up on.",
            "ops",
            {
                "delivered": rate("webhooks_delivered"),
                "failed": rate("webhooks_failed_tries"),
                "dropped": rate("webhooks_dropped"),
            },
        ),
    ]
    return page(
        "overview",
        "overview",
        [ENVIRONMENT, NAMESPACE],
        {"Health": [health, where], "Writing": [events, delays], "Reading": [reads, deliveries]},
    )


def partitions() -> Dashboard:
    partition = "{{namespace}}/{{partition}}"
    stored = rate("partition_events_stored", CHOSEN, by="namespace, partition")
    count = most("namespace_partitions", CHOSEN, by="namespace")
    owners = most("partition_owner", CHOSEN, by="namespace, partition, owner")

    def with_owner(name: str) -> str:
        return f"({owners}) * on (namespace, partition) group_left () {of_partition(name)}"

    lag = [
        chart(
            "Lag in time",
            "The longest waits. Query processes measure them, so they show with no worker running.",
            "s",
            {partition: top(of_partition("lag_seconds"))},
            limit=120,
        ),
        chart(
            "Lag in records",
            "The most log records that are not yet stored. A record holds up to 256 KB of events.",
            "short",
            {partition: top(of_partition("lag_records"))},
        ),
    ]
    shape = [
        chart(
            "Skew of new events",
            "The busiest partition over its namespace's mean. 1 is even.",
            "none",
            {
                "{{namespace}}": top(
                    f"max by (namespace) ({stored}) * {count} / (sum by (namespace) ({stored}) > 0)"
                )
            },
            limit=4,
        ),
        chart("Busiest partitions", "Events stored.", "cps", {partition: top(stored)}),
        chart(
            "Merge backlog",
            "Flushed runs that wait for a merge. By default, heavy senders are refused at 128.",
            "none",
            {partition: top(of_partition("unmerged_runs"))},
            limit=128,
        ),
    ]
    active = listing(
        "Active partitions",
        "Those with lag, or with a record in the last 10 minutes. The owner is the worker that last took it.",
        {
            "Lag": ("s", with_owner("lag_seconds")),
            "Records": ("short", with_owner("lag_records")),
            "Unmerged runs": ("none", with_owner("unmerged_runs")),
            "Size over the mean": ("none", with_owner("skew_ratio")),
        },
    )
    # An address may pass to a new process before the old one's series has gone.
    names = f"topk by (instance) (1, {most('info', by='instance, process')})"

    def named(expression: str) -> dict[str, str]:
        return {"{{process}}": f"{expression} * on (instance) group_left (process) {names}"}

    shares = [
        chart(
            "Leases", "Partitions held, idle or not.", "none", named(total("worker_leases", by="instance"))
        ),
        chart(
            "Events stored", "By worker.", "cps", named(rate("worker_events_stored", CHOSEN, by="instance"))
        ),
        chart(
            "Memory",
            "Each process's use of its budget.",
            "percentunit",
            named(
                f"{total('memory_used_bytes', by='instance')} / {total('memory_limit_bytes', by='instance')}"
            ),
            limit=1,
        ),
    ]
    work = [
        chart(
            "Flushes and merges",
            "Each is one compare-and-set in the store.",
            "ops",
            {"flushes": rate("worker_flushes"), "merges": rate("worker_merges")},
        ),
        chart(
            "Lease moves and failures",
            "Leases move when a worker or a namespace comes or goes. A failure makes a partition start over.",
            "ops",
            {"moves": rate("worker_lease_moves"), "failures": rate("worker_failures")},
        ),
        chart(
            "Damage",
            "All should be 0. The last two count from each process's start.",
            "none",
            {
                "partitions halted": total("worker_partitions_halted"),
                "records parked": total("worker_records_parked_total"),
                "breaks in the log": total("worker_log_breaks_total"),
            },
        ),
    ]
    return page(
        "partitions",
        "partitions and workers",
        [ENVIRONMENT, NAMESPACE],
        {"Partitions": [lag, shape, [active]], "Workers": [shares, work]},
    )


def backends() -> Dashboard:
    def calls(pattern: str) -> list[Panel]:
        chosen = f'call=~"{pattern}"'
        made = f"rate({metric('backend_call_seconds_count', chosen)}[$__rate_interval])"
        return [
            chart(
                "Calls", "A call and its retries count once.", "ops", {"{{call}}": over("sum", made, "call")}
            ),
            chart(
                "Time in calls",
                "With retries, up to the call's deadline.",
                "s",
                {f"{{{{call}}}} p{p}": percentile(p, "backend_call", chosen, by="call") for p in (50, 99)},
            ),
            chart(
                "Retries, failures and timeouts",
                "A call that is retried may still succeed.",
                "ops",
                {"{{outcome}}": rate("backend_setbacks", chosen, by="outcome")},
            ),
        ]

    log = [
        chart(
            "Bytes appended", "Compressed, before replication.", "Bps", {"bytes": rate("ingest_record_bytes")}
        ),
        chart(
            "Records appended", "Requests at one time share them.", "ops", {"records": rate("ingest_records")}
        ),
        chart(
            "Failing processes",
            "Calls given up, to any backend. One process alone points at its machine or its network.",
            "ops",
            {"{{instance}}": rate("backend_setbacks", GIVEN_UP, by="instance")},
        ),
    ]
    return page(
        "backends",
        "backends",
        [ENVIRONMENT],
        {
            "Log: Kafka, or segment files": [calls("(log|leases)[.].*"), log],
            "Store: Cassandra, or the data folder": [calls("store[.].*")],
            "Blobs: S3, or a folder": [calls("blob[.].*")],
        },
    )


def namespaces() -> Dashboard:
    def rate_of(name: str) -> str:
        return rate(name, CHOSEN, by="namespace")

    def ranked(title: str, about: str, unit: str, expression: str, limit: float | None = None) -> Panel:
        return chart(title, f"{about} The top {LINES_MAX}.", unit, {"{{namespace}}": top(expression)}, limit)

    stored, quota = (most(f"namespace_{name}_bytes", CHOSEN, by="namespace") for name in ("stored", "quota"))
    lag = most("partition_lag_seconds", CHOSEN, by="namespace")
    accepted, rejected = rate_of("ingest_events_accepted"), rate_of("ingest_events_rejected")
    summary = listing(
        "Namespaces",
        "Stored bytes leave out blobs, and events that are still in the log.",
        {
            "Accepted": ("cps", accepted),
            "Lag": ("s", lag),
            "Stored": ("bytes", stored),
            "Quota": ("bytes", quota),
            "Partitions": ("none", most("namespace_partitions", CHOSEN, by="namespace")),
        },
    )
    writes = [
        ranked("Events accepted", "Acknowledged to their senders.", "cps", accepted),
        ranked("Events rejected", "`penstock rejects` says why.", "cps", rejected),
        chart(
            "Writes refused",
            "429 is a rate limit or a quota; 503 is overload or an unreachable log.",
            "reqps",
            {
                "{{namespace}} {{status}}": top(
                    rate("ingest_requests_refused", CHOSEN, by="namespace, status")
                )
            },
        ),
    ]
    use = [
        ranked("Lag", "The longest wait to be stored.", "s", lag, limit=120),
        ranked("Reads", "Reads of stored events.", "reqps", rate_of("query_reads")),
        ranked("Stored", "The size of the runs of events.", "bytes", stored),
        ranked("Quota used", "Writes are refused at 100%.", "percentunit", f"{stored} / {quota}", limit=1),
    ]
    return page(
        "namespaces", "namespaces", [ENVIRONMENT, NAMESPACE], {"Now": [[summary]], "Over time": [writes, use]}
    )


def fleet() -> Dashboard:
    def whole(function: str) -> str:
        return f'${{reading}}{{__fleet__="{function}"}}'

    def telemetry(title: str, about: str, lines: dict[str, str]) -> Panel:
        # Devices may report less often than the step.
        return chart(title, about, "short", lines).span_nulls(True).interval("15s").max_data_points(300)

    chosen = '${reading}{device=~"$devices"}'
    each_step = f"avg_over_time({chosen}[$__interval])"
    variables = [
        text_box("reading", "KIND_FIELD, as in telemetry_temp.", "readings_velocity"),
        text_box("devices", "Ids joined by |, or any regular expression.", "truck_1|truck_2|truck_3"),
    ]
    everyone = [
        telemetry(
            "$reading across the fleet",
            "Worked out by Penstock for each minute: three series, however many devices there are.",
            {function: whole(function) for function in ("max", "mean", "min")},
        ),
        telemetry("Readings a minute", "A dip means that devices fell silent.", {"readings": whole("count")}),
    ]
    some: list[Panel] = [
        telemetry("$reading of the chosen devices", "The mean of each step.", {"{{device}}": each_step}),
        listing(
            "Latest values",
            "With their tags, for the chosen devices that reported in the time range.",
            {"Latest": ("short", f"last_over_time({chosen}[$__range])")},
        ),
    ]
    sections = {"The whole fleet": [everyone], "Chosen devices": [some]}
    # A fleet-wide panel reads every event in its range.
    return page("fleet", "fleet telemetry", variables, sections).refresh("5m")


def write_all(folder: Path) -> None:
    for make in (overview, partitions, backends, namespaces, fleet):
        text = json.dumps(make().build(), cls=JSONEncoder, sort_keys=True, indent=1)
        (folder / f"{make.__name__}.json").write_text(text + "\n")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "dashboards")
