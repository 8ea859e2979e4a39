//! Every read against a plain model, under late data, resends, ties, deletes, flushes, merges and restarts.

use std::collections::BTreeMap;

use penstock_event::Series;
use penstock_event::testing::{Event, Reading, distinct_by_time, random_events};
use penstock_formats::time::rfc3339;
use penstock_loadtest::{Client, Method, Reply};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};

use crate::reads::{get, pages};
use crate::start;

const HOUR: i64 = 3_600_000_000_000;
/// Spreads the events over two windows or more.
const TIME_STEP: i64 = 13 * HOUR;
const START: i64 = 1_600_000_000_000_000_000;

type Test = fn(&Event) -> bool;
const CONDITIONS: [(&str, Test); 4] = [
    ("level >= 0.5", |event| number(event, "level").is_some_and(|level| level >= 0.5)),
    ("not field0 > 0", |event| number(event, "field0").is_some_and(|number| number <= 0.0)),
    ("site = 'north' or field1 = true", |event| {
        event.series.ends_with("north") || field(event, "field1") == Some(&Reading::Bool(true))
    }),
    ("device = 'pump-0' and kind = 'status' and field2 exists", |event| {
        event.series.starts_with("pump-0\0status") && field(event, "field2").is_some()
    }),
];

fn field<'a>(event: &'a Event, wanted: &str) -> Option<&'a Reading> {
    event.values.iter().find(|(name, _)| name == wanted).map(|(_, reading)| reading)
}

fn number(event: &Event, name: &str) -> Option<f64> {
    json_of(field(event, name)?).as_f64()
}

fn json_of(reading: &Reading) -> Value {
    match reading {
        Reading::Float(bits) => json!(f64::from_bits(*bits)),
        Reading::Signed(number) => json!(number),
        Reading::Unsigned(number) => json!(number),
        Reading::Bool(flag) => json!(flag),
        Reading::Text(text) => json!(text),
        Reading::Array(text) => serde_json::from_str(text).unwrap(),
    }
}

fn series_json(key: &str, values: Map<String, Value>) -> Value {
    let series = Series::from_key(key);
    let tags: BTreeMap<&str, &str> = series.tags().collect();
    json!({"device": series.device(), "kind": series.kind(), "tags": tags, "values": values})
}

fn event_json(event: &Event) -> Value {
    let values = event.values.iter().map(|(name, reading)| (name.clone(), json_of(reading)));
    let mut json = series_json(&event.series, values.collect());
    json["time"] = rfc3339(event.time).into();
    json
}

fn folded(events: &[Event]) -> Event {
    let values: BTreeMap<String, Reading> = events.iter().flat_map(|event| event.values.clone()).collect();
    Event { values: values.into_iter().collect(), ..events[events.len() - 1].clone() }
}

/// The parameters that reads share.
struct Ask {
    device: Option<String>,
    kind: Option<&'static str>,
    from: Option<i64>,
    to: Option<i64>,
    condition: Option<(&'static str, Test)>,
    fields: Option<&'static str>,
    folds: bool,
}

impl Ask {
    fn random(rng: &mut StdRng) -> Self {
        let from = START + rng.random_range(-12..60) * TIME_STEP;
        Self {
            device: rng.random_bool(0.3).then(|| format!("pump-{}", rng.random_range(0..3))),
            kind: rng.random_bool(0.2).then_some("env"),
            from: rng.random_bool(0.3).then_some(from),
            to: rng.random_bool(0.3).then(|| from + rng.random_range(0..100) * TIME_STEP),
            condition: CONDITIONS.choose(rng).copied().filter(|_| rng.random()),
            fields: ["level", "field0,field2"].choose(rng).copied().filter(|_| rng.random_bool(0.3)),
            folds: rng.random_bool(0.4),
        }
    }

    fn query(&self) -> String {
        let given = [
            ("device", self.device.clone()),
            ("kind", self.kind.map(Into::into)),
            ("from", self.from.map(rfc3339)),
            ("to", self.to.map(rfc3339)),
            ("where", self.condition.map(|(text, _)| text.into())),
            ("fields", self.fields.map(Into::into)),
            ("same_time", self.folds.then(|| "last".into())),
        ];
        given.into_iter().filter_map(|(name, value)| Some(format!("{name}={}&", value?))).collect()
    }

    fn in_range(&self, arrivals: &[Event]) -> Vec<Event> {
        let mut events = distinct_by_time(arrivals);
        events.retain(|event| {
            let series = Series::from_key(&event.series);
            self.device.as_ref().is_none_or(|device| device == series.device())
                && self.kind.is_none_or(|kind| kind == series.kind())
                && (self.from.unwrap_or(i64::MIN)..self.to.unwrap_or(i64::MAX)).contains(&event.time)
        });
        events
    }

    fn choose(&self, mut event: Event) -> Option<Event> {
        let matches = self.condition.is_none_or(|(_, test)| test(&event));
        event.values.retain(|(name, _)| self.fields.is_none_or(|fields| fields.contains(name)));
        (matches && !event.values.is_empty()).then_some(event)
    }

    fn events(&self, arrivals: &[Event]) -> Vec<Event> {
        let ties = |left: &Event, right: &Event| (left.time, &left.series) == (right.time, &right.series);
        let events = self.in_range(arrivals);
        let groups = events.chunk_by(|left, right| self.folds && ties(left, right));
        groups.filter_map(|group| self.choose(folded(group))).collect()
    }
}

/// An odd size that gives a few pages.
fn page_size(rng: &mut StdRng, count: usize) -> usize {
    (count / rng.random_range(1..6)) | 1
}

async fn check_events(client: &Client, rng: &mut StdRng, arrivals: &[Event], ask: &Ask) {
    let mut expected: Vec<Value> = ask.events(arrivals).iter().map(event_json).collect();
    for order in ["asc", "desc"] {
        let path = format!("/v1/events?{}order={order}", ask.query());
        let paged = format!("{path}&limit={}", page_size(rng, expected.len()));
        assert_eq!(pages(client, &paged, "events").await, expected, "{paged}");
        let lines = get(client, &format!("{path}&format=ndjson")).await.body;
        let streamed: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(streamed, expected, "{path}");
        expected.reverse();
    }
}

async fn check_latest(client: &Client, rng: &mut StdRng, arrivals: &[Event], ask: Ask) {
    let ask = Ask { to: None, ..ask };
    let mut events = ask.in_range(arrivals);
    events.sort_by_key(|event| event.series.clone());
    let latest = |history: &[Event]| {
        let newest = ask.choose(folded(history))?;
        let values = newest.values.iter().map(|(name, reading)| {
            let time = history.iter().rfind(|event| field(event, name).is_some()).unwrap().time;
            (name.clone(), json!({"time": rfc3339(time), "value": json_of(reading)}))
        });
        Some(series_json(&newest.series, values.collect()))
    };
    let histories = events.chunk_by(|left, right| left.series == right.series);
    let expected: Vec<Value> = histories.filter_map(latest).collect();
    let path = format!("/v1/latest?{}limit={}", ask.query(), page_size(rng, expected.len()));
    assert_eq!(pages(client, &path, "series").await, expected, "{path}");
}

async fn check_devices(client: &Client, rng: &mut StdRng, arrivals: &[Event]) {
    let prefix = *["", "pump-1", "pump-5", "q"].choose(rng).unwrap();
    let devices = arrivals.iter().map(|event| Series::from_key(&event.series).device());
    let mut expected: Vec<&str> = devices.filter(|device| device.starts_with(prefix)).collect();
    expected.sort_unstable();
    expected.dedup();
    let path = format!("/v1/devices?prefix={prefix}&limit={}", page_size(rng, expected.len()));
    let found = pages(client, &path, "devices").await;
    assert_eq!(Vec::from_iter(found.iter().map(|item| item["device"].as_str().unwrap())), expected, "{path}");
}

async fn check_aggregates(client: &Client, rng: &mut StdRng, arrivals: &[Event], ask: Ask) {
    let events = ask.events(arrivals);
    if ask.fields.is_none() {
        let path = format!("/v1/aggregate?{}fn=count", ask.query());
        assert_eq!(
            get(client, &path).await.json().unwrap(),
            json!({"rows": [{"count": events.len()}]}),
            "{path}"
        );
    }
    let (hours, by) = (*[24, 1000].choose(rng).unwrap(), *["device", "site"].choose(rng).unwrap());
    let mut groups = BTreeMap::<_, Vec<Value>>::new();
    for event in &events {
        let series = Series::from_key(&event.series);
        let label =
            if by == "device" { Some(series.device()) } else { series.tags().next().map(|tag| tag.1) };
        for (name, reading) in &event.values {
            let start = event.time - event.time % (hours * HOUR);
            groups.entry((start, label, name)).or_default().push(json_of(reading));
        }
    }
    let path = format!(
        "/v1/aggregate?{}fn=count,first,last,min,max,sum,mean,p75&every={hours}h&by={by}",
        ask.query()
    );
    let answer = get(client, &path).await.json().unwrap();
    assert_eq!(answer["rows"].as_array().unwrap().len(), groups.len(), "{path}");
    for (row, ((start, label, name), values)) in answer["rows"].as_array().unwrap().iter().zip(groups) {
        let found = ["time", by, "field", "count", "first", "last"].map(|key| row[key].clone());
        assert_eq!(
            json!(found),
            json!([rfc3339(start), label, name, values.len(), values[0], values.last()]),
            "{path}"
        );
        let mut numbers: Vec<f64> = values.iter().filter_map(Value::as_f64).collect();
        numbers.sort_by(f64::total_cmp);
        let (min, max) = (numbers.first().copied(), numbers.last().copied());
        assert_eq!([row["min"].as_f64(), row["max"].as_f64()], [min, max], "{path}: {row}");
        let Some(size) = min.zip(max).map(|(min, max)| max.max(-min)).filter(|&size| size < 1e300) else {
            continue;
        };
        let (sum, rank) = (numbers.iter().sum::<f64>(), 0.75 * (numbers.len() - 1) as f64);
        let (below, above) = (numbers[rank as usize], numbers[rank.ceil() as usize]);
        let p75 = below + (above - below) * rank.fract();
        for (key, expected) in [("sum", sum), ("mean", sum / numbers.len() as f64), ("p75", p75)] {
            assert!(
                (row[key].as_f64().unwrap() - expected).abs() <= size * 1e-9 + 1e-300,
                "{path}: {key} of {row}"
            );
        }
    }
}

async fn send(client: &Client, events: &[Event]) {
    let body: String = events.iter().map(|event| format!("{}\n", event_json(event))).collect();
    let reply = client.write("/v1/events", body).await.unwrap();
    assert_eq!(reply.json().unwrap()["accepted"], events.len(), "{reply:?}");
}

async fn command(client: &Client, method: Method, path: &str) {
    let reply = Reply::of(client.request(method, path)).await.unwrap();
    assert!(reply.status.is_success(), "{path}: {reply:?}");
}

async fn erase(client: &Client, rng: &mut StdRng, arrivals: &mut Vec<Event>) {
    let (device, from) =
        (format!("pump-{}", rng.random_range(0..3)), START + rng.random_range(-10..50) * TIME_STEP);
    let times = rng.random_bool(0.7).then(|| from..from + rng.random_range(1..150) * TIME_STEP);
    let query = times.as_ref().map(|times| format!("from={}&to={}", times.start, times.end));
    command(client, Method::DELETE, &format!("/v1/devices/{device}?{}", query.unwrap_or_default())).await;
    arrivals.retain(|event| {
        Series::from_key(&event.series).device() != device
            || times.as_ref().is_some_and(|times| !times.contains(&event.time))
    });
}

async fn run(seed: u64) {
    let mut server = start(&["--flush-age", "1h", "--merge-runs", "3"]).await;
    let (rng, mut arrivals) = (&mut StdRng::seed_from_u64(seed), Vec::<Event>::new());
    server.admin().create_namespace("model", 1 << (seed % 3)).await.unwrap();
    let client = &server.admin().in_namespace("model");
    for step in 0..20 {
        let mut events = random_events(rng, 80, TIME_STEP);
        events.retain(|event| !event.values.is_empty());
        events.iter_mut().for_each(|event| event.time += START);
        events.extend(arrivals.choose_multiple(rng, 10).cloned());
        if !events.is_empty() {
            send(client, &events).await;
        }
        arrivals.extend(events);
        match rng.random_range(0..12) {
            0..5 => client.flush().await.unwrap(),
            5..7 => erase(client, rng, &mut arrivals).await,
            7 => command(client, Method::POST, "/v1/compact").await,
            8 => server.restart().await.unwrap(),
            _ => {}
        }
        println!("seed {seed}, step {step}");
        let asks = [(); 3].map(|()| Ask::random(rng));
        let [for_events, for_latest, for_aggregates] = asks;
        check_events(client, rng, &arrivals, &for_events).await;
        check_latest(client, rng, &arrivals, for_latest).await;
        check_devices(client, rng, &arrivals).await;
        check_aggregates(client, rng, &arrivals, for_aggregates).await;
    }
}

/// `MODEL_SEEDS=100` tries more.
#[tokio::test]
async fn every_read_agrees_with_the_model() {
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(3, |count| count.parse().unwrap()) {
        run(seed).await;
    }
}
