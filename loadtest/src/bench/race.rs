//! Times writes: one server after the other, each from an empty folder, with the same requests.

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::contender::{Contender, Running};
use super::figures::{Figure, Samples, rounded};
use super::results::Standing;
use crate::body::Body;
use crate::load::{Load, Pace};
use crate::report::Report;
use crate::trucks::Workload;
use crate::{progress, raw};

/// Enough for a JVM to compile its hot paths.
const SINGLE_WARM_UP: Duration = Duration::from_secs(5);

pub struct Race {
    pub workload: Workload,
    pub pace: Pace,
    pub warm_up_events: u64,
    pub events: u64,
    pub rounds: u64,
    /// A peer is sent nothing new after this long.
    pub peer_limit: Duration,
    pub is_table_made_ahead: bool,
}

/// Made before any clock starts.
pub struct Bodies {
    warm_up: Arc<[Body]>,
    timed: Arc<[Body]>,
}

impl Race {
    pub fn build<I: Iterator<Item = Body>>(&self, mut bodies_of: impl FnMut(Range<u64>) -> I) -> Bodies {
        let bar = progress::bar("building", Some(self.all_events()));
        let mut build = |events| bodies_of(events).inspect(|body| bar.inc(body.event_count())).collect();
        Bodies {
            warm_up: build(0..self.warm_up_events),
            timed: build(self.warm_up_events..self.all_events()),
        }
    }

    pub fn all_events(&self) -> u64 {
        self.warm_up_events + self.events
    }

    pub async fn run(&self, contenders: &[(String, Contender)], bodies: &Bodies) -> Result<Vec<Standing>> {
        // Taking turns spreads any drift in the machine's speed over all of them.
        let mut samples = vec![Samples::new(); contenders.len()];
        for _ in 0..self.rounds {
            for ((name, contender), samples) in contenders.iter().zip(&mut samples) {
                let running = contender.start().await.context(name.clone())?;
                let limit = self.pace.duration.or(contender.as_peer().map(|_| self.peer_limit));
                let round = self.measure(&running, bodies, limit).await;
                let round = running.process().explain(round).context(name.clone())?;
                running.clean_up().await?;
                let main = round
                    .iter()
                    .take(3)
                    .map(|(figure, value)| format!("{}: {}", figure.label(), rounded(*value)));
                eprintln!("{name}: {}", Vec::from_iter(main).join("; "));
                samples.extend(round);
            }
        }
        let raced = contenders.iter().zip(samples);
        Ok(raced
            .map(|((name, contender), samples)| Standing::new(name, contender.acknowledged_means(), &samples))
            .collect())
    }

    async fn measure(&self, running: &Running, bodies: &Bodies, limit: Option<Duration>) -> Result<Samples> {
        if self.is_table_made_ahead {
            running.make_table(self.workload.devices, false).await?;
        }
        let warm_up_limit = self.pace.duration.map(|duration| duration.min(SINGLE_WARM_UP));
        let warm_up_events =
            self.store(running, &bodies.warm_up, warm_up_limit, 0).await?.ledger.acknowledged_count();
        let cpu_before = running.cpu_seconds_once_settled().await?;
        let records_before = running.log_records().await?;

        let started = Instant::now();
        let report = self.store(running, &bodies.timed, limit, warm_up_events).await?;
        let seconds = started.elapsed().as_secs_f64();

        let cpu_seconds = running.cpu_seconds_once_settled().await? - cpu_before;
        let records = running.log_records().await?.zip(records_before).map(|(after, before)| after - before);
        let events = report.ledger.acknowledged_count() as f64;
        ensure!(events > 0.0, "no event was sent in the time allowed");
        let mut samples = vec![
            (Figure::EventsPerSecond, events / seconds),
            (Figure::CpuMicrosPerEvent, cpu_seconds * 1e6 / events),
            (Figure::PeakRssMb, running.process().peak_rss_bytes()? as f64 / 1e6),
            (Figure::P50Ms, report.latency.p50_ms),
            (Figure::P99Ms, report.latency.p99_ms),
            (Figure::MaxMs, report.latency.max_ms),
            (Figure::Events, events),
            (Figure::Resends, report.resends as f64),
        ];
        samples.extend(records.map(|records| (Figure::EventsPerLogRecord, events / records as f64)));
        Ok(samples)
    }

    /// Sends `bodies` for at most `duration`, and returns once a count gives every event.
    async fn store(
        &self,
        running: &Running,
        bodies: &Arc<[Body]>,
        duration: Option<Duration>,
        stored_before: u64,
    ) -> Result<Report> {
        let pace = Pace { duration, ..self.pace };
        let report = match self.workload.events_per_request {
            1 => raw::replay(&running.client, bodies, pace).await?,
            _ => Load::replay(slice::from_ref(&running.client), bodies.clone(), pace).finish().await?,
        };
        report.ensure_all_acknowledged()?;
        let expected = stored_before + report.ledger.acknowledged_count();
        if expected > 0 {
            running.wait_for_count(expected).await?;
        }
        Ok(report)
    }
}
