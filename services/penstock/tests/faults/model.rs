//! Random writes, resends, deletes and compactions, under random faults, against a list of events.
//!
//! A seed fixes the operations and the faults, but not the jitter of retries, so a failure may need a few runs to
//! come again. `PENSTOCK_TEST_SEEDS=1000` runs more seeds, and `PENSTOCK_TEST_SEED=7` only that one,
//! or starts there if both are given.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use penstock::Role;
use penstock_event::Series;
use penstock_event::testing::{Event, Reading, batch_of, distinct_by_time, random_events};
use penstock_formats::JsonEvents;
use penstock_formats::time::rfc3339;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::process::Process;
use crate::world::{ALL_ROLES, World, pass};

const STEPS: usize = 40;
const HOUR_NANOS: i64 = 3_600_000_000_000;
/// Stands in the model for a text that is too long for a log record.
const SPILLED: &str = "<spilled>";
/// Past the deadline of a call to the store, and inside the grace of a row.
const LATE_SECONDS: u64 = 8;

/// The roles of each process. The first takes the writes.
const LAYOUTS: [&[&[Role]]; 4] = [
    &[ALL_ROLES],
    &[&[Role::Ingest, Role::Query], &[Role::Worker]],
    &[ALL_ROLES, &[Role::Worker, Role::Query]],
    &[&[Role::Ingest], &[Role::Worker], &[Role::Worker], &[Role::Query]],
];

struct Run {
    random: StdRng,
    world: World,
    layout: &'static [&'static [Role]],
    /// `None` while one is down.
    processes: Vec<Option<Process>>,
    time_step: i64,
    /// What was acknowledged and not deleted since, in the order of arrival.
    kept: Vec<Event>,
    /// Deleted ones too.
    sent: Vec<Event>,
}

fn lines_of(events: &[Event]) -> String {
    let batch = batch_of(events);
    let (mut json, mut out) = (JsonEvents::new(&batch), Vec::new());
    for row in 0..batch.len() {
        json.write(&mut out, row, &|_| None);
        out.push(b'\n');
    }
    String::from_utf8(out).unwrap()
}

fn with_spills(lines: &str) -> String {
    lines.replace(SPILLED, &"s".repeat(66_000))
}

impl Run {
    async fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut world =
            World::with(seed, 1 << random.random_range(0..2), 1 << random.random_range(9..16)).await;
        world.settings.merge_runs = random.random_range(2..5);
        world.settings.tail_bytes = 1 << random.random_range(10..20);
        world.settings.erase_delay = Duration::from_secs(120);
        let layout = LAYOUTS[seed as usize % LAYOUTS.len()];
        let time_step = *[1, HOUR_NANOS, 72 * HOUR_NANOS].choose(&mut random).unwrap();
        let processes = layout.iter().map(|_| None).collect();
        Self { random, world, layout, processes, time_step, kept: Vec::new(), sent: Vec::new() }
    }

    fn with_role(&self, role: Role) -> Vec<usize> {
        (0..self.layout.len()).filter(|&place| self.layout[place].contains(&role)).collect()
    }

    /// Starts again whatever has died.
    async fn revive(&mut self) {
        if self.world.disk.has_stopped() {
            self.processes.fill_with(|| None);
            self.world.power_cut();
        }
        for (process, roles) in self.processes.iter_mut().zip(self.layout) {
            if process.as_ref().is_none_or(|process| process.link.is_cut()) {
                *process = Some(self.world.start(roles).await);
            }
        }
    }

    /// Ends the faults, and leaves the leases to one worker.
    async fn calm(&mut self) {
        self.revive().await;
        self.world.disk.stop_after(u64::MAX);
        self.world.disk.set_full(false);
        for process in self.processes.iter().flatten() {
            process.faults.heal();
            process.link.disarm();
        }
        for &rival in &self.with_role(Role::Worker)[1..] {
            let rival = self.processes[rival].as_ref().unwrap();
            penstock_backend::Leases::leave(&*rival.leases).await.unwrap();
        }
    }

    /// Sends the request until it succeeds, as a device does.
    async fn insist(&mut self, role: Role, request: &str, body: &str) -> String {
        for attempt in 0..12 {
            if attempt >= 3 {
                self.calm().await
            } else {
                self.revive().await
            }
            let place = *self.with_role(role).choose(&mut self.random).unwrap();
            let reply = self.processes[place].as_ref().unwrap().send(request, body).await;
            if reply.is_whole() {
                return reply.text();
            }
            assert!(
                [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE].contains(&reply.status),
                "{request}: {reply:?}"
            );
            pass(attempt / 3).await;
        }
        panic!("{request} fails although the faults are over");
    }

    async fn write(&mut self, events: Vec<Event>) {
        if !events.is_empty() {
            self.insist(Role::Ingest, "POST /v1/events", &with_spills(&lines_of(&events))).await;
            self.sent.extend(events.clone());
            self.kept.extend(events);
        }
    }

    fn new_events(&mut self) -> Vec<Event> {
        let count = self.random.random_range(1..16);
        let mut events = random_events(&mut self.random, count, self.time_step);
        events.retain(|event| !event.values.is_empty());
        for event in &mut events {
            if let Some(earlier) = self.sent.choose(&mut self.random).filter(|_| self.random.random_bool(0.2))
            {
                (event.series, event.time) = (earlier.series.clone(), earlier.time);
            }
            if self.random.random_bool(0.002) {
                event.values.push(("photo".into(), Reading::Text(SPILLED.into())));
            }
        }
        events
    }

    async fn delete(&mut self) {
        let Some(event) = self.sent.choose(&mut self.random) else { return };
        let device = Series::from_key(&event.series).device().to_owned();
        let (mut request, mut range) = (format!("DELETE /v1/devices/{device}"), i64::MIN..i64::MAX);
        if self.random.random_bool(0.6) {
            range = event.time..event.time + self.random.random_range(1..50) * self.time_step;
            request += &format!("?from={}&to={}", rfc3339(range.start), rfc3339(range.end));
        }
        self.insist(Role::Query, &request, "").await;
        self.kept.retain(|event| {
            Series::from_key(&event.series).device() != device || !range.contains(&event.time)
        });
    }

    async fn check(&mut self) {
        let expected = distinct_by_time(&self.kept);
        let found = self.insist(Role::Query, "GET /v1/events?format=ndjson", "").await;
        let (found, wanted) = (found.replace(&with_spills(SPILLED), SPILLED), lines_of(&expected));
        let difference = found.lines().zip(wanted.lines()).find(|(found, wanted)| found != wanted);
        let counts = (found.lines().count(), expected.len());
        assert!(found == wanted, "found and expected: {counts:?} events, first apart at {difference:#?}");
        let count = self.insist(Role::Query, "GET /v1/aggregate?fn=count", "").await;
        let count: serde_json::Value = serde_json::from_str(&count).unwrap();
        assert_eq!(count["rows"][0]["count"], expected.len());
    }

    async fn disturb(&mut self) {
        self.revive().await;
        let Self { random, processes, world, .. } = self;
        let process = processes.choose(random).unwrap().as_ref().unwrap();
        let write =
            *["swap_guarded", "put_blocks", "put_cell", "delete_blocks", "trim"].choose(random).unwrap();
        match random.random_range(0..12) {
            0 => process.faults.set_fail_before(random.random_range(0.0..0.2)),
            1 => process.faults.set_fail_after(random.random_range(0.0..0.2)),
            2 => process.faults.set_delay(0.2, Duration::from_millis(1 << random.random_range(4..14))),
            3 => process.faults.set_outage(true),
            4 => process.link.lose_next_reply(write),
            5 | 6 => process
                .link
                .delay_next(write, Duration::from_millis(random.random_range(0..LATE_SECONDS * 1000))),
            7..=9 => process.link.cut_after(random.random_range(0..30)),
            10 => world.disk.stop_after(random.random_range(0..80)),
            _ => world.disk.set_full(true),
        }
    }

    async fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..30 => {
                let events = self.new_events();
                self.write(events).await;
            }
            30..38 => {
                let resent = self.sent.choose_multiple(&mut self.random, 8).cloned().collect();
                self.write(resent).await;
            }
            38..45 => self.delete().await,
            45..57 => drop(self.insist(Role::Query, "POST /v1/flush", "").await),
            57..60 => drop(self.insist(Role::Query, "POST /v1/compact", "").await),
            60..68 => self.check().await,
            68..76 => tokio::time::sleep(Duration::from_millis(1 << self.random.random_range(0..15))).await,
            76..79 => self.processes.iter().flatten().for_each(|process| process.faults.heal()),
            _ => self.disturb().await,
        }
    }

    async fn run(mut self) {
        for _ in 0..STEPS {
            self.step().await;
            self.world.assert_log_holds_all_unstored().await;
        }
        self.check().await;
        self.calm().await;
        pass(LATE_SECONDS).await;
        self.insist(Role::Query, "POST /v1/compact", "").await;
        self.world.assert_only_named_rows().await;
        let is_spilled = |event: &&Event| event.values.iter().any(|(name, _)| name == "photo");
        let spilled: std::collections::BTreeSet<_> = self
            .kept
            .iter()
            .filter(is_spilled)
            .map(|event| (Series::from_key(&event.series).device(), event.time))
            .collect();
        assert_eq!(self.world.blob_keys("devices").await.len(), spilled.len(), "spilled values");
        let worker = self.processes[self.with_role(Role::Worker)[0]].as_ref().unwrap();
        self.world.assert_goes_idle(worker).await;
        // A last power cut, with the log empty.
        self.world.disk.stop_after(0);
        self.check().await;
    }
}

fn passes(seed: u64) -> bool {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    println!("seed {seed}");
    let run = async {
        let bounded = tokio::time::timeout(Duration::from_secs(4 * 3600), Run::new(seed).await.run());
        bounded.await.expect("a request never got its answer");
    };
    let run = std::panic::AssertUnwindSafe(|| runtime.block_on(run));
    std::panic::catch_unwind(run).inspect_err(|_| eprintln!("that was PENSTOCK_TEST_SEED={seed}")).is_ok()
}

#[test]
fn no_acknowledged_event_is_lost_or_doubled_and_no_row_leaks() {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (first, count) = (variable("PENSTOCK_TEST_SEED"), variable("PENSTOCK_TEST_SEEDS"));
    let count = count.unwrap_or(if first.is_some() { 1 } else { 12 });
    let seeds = first.unwrap_or(0)..first.unwrap_or(0) + count;
    let next = AtomicU64::new(seeds.start);
    let work = || -> Vec<u64> {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        taken.take_while(|seed| seeds.contains(seed)).filter(|&seed| !passes(seed)).take(5).collect()
    };
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
