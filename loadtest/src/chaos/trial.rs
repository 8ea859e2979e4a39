//! What the scenarios share: a steady load, a stopwatch, and the check at the end.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Chaos, Outcome, Timing};
use crate::client::{Client, Reply};
use crate::load::Load;
use crate::server::Server;
use crate::trucks::Trucks;
use crate::verify::verify;

/// Small enough that flushes, merges, sweeps and trims all happen among the faults.
pub(super) const BUSY_WORKER: [&str; 4] =
    ["--flush-age=2s", "--merge-runs=4", "--trim-delay=3s", "--run-grace=10s"];
pub(super) const NAMESPACE: &str = "default";

pub(super) struct Trial {
    /// At the first of the ingest processes, with a token of the namespace's own.
    pub writer: Client,
    pub reader: Client,
    pub outcome: Outcome,
    trucks: Trucks,
    load: Load,
    rate: u64,
}

impl Trial {
    /// Returns once events are being acknowledged.
    pub async fn begin(chaos: &Chaos, ingest: &[&Server], query: &Server) -> Result<Self> {
        let token = query.admin().create_token(NAMESPACE, &["read", "write", "manage"]).await?.token;
        let writers: Vec<_> = ingest.iter().map(|server| server.admin().with_token(&token)).collect();
        let trucks = Trucks::endless(chaos.workload());
        let trial = Self {
            load: Load::start(&writers, &trucks, chaos.pace()),
            writer: writers[0].clone(),
            reader: query.admin().with_token(&token),
            outcome: Outcome::default(),
            rate: chaos.rate,
            trucks,
        };
        trial.acknowledge_seconds(1).await?;
        Ok(trial)
    }

    /// Waits until that many seconds' worth of events more are acknowledged.
    pub async fn acknowledge_seconds(&self, seconds: u64) -> Result<()> {
        self.load.wait_for_more(seconds * self.rate).await
    }

    /// Sends the load's first event once more, so that it is harmless whether or not it lands.
    pub async fn probe(&self, client: &Client) -> Result<Reply> {
        let body = self.trucks.bodies(0..1).next().expect("one event makes a body");
        client.write(body.format.route(), body.bytes).await
    }

    pub fn time(&mut self, what: &'static str, since: Instant, target_seconds: Option<u64>) {
        let target = target_seconds.map(Duration::from_secs);
        self.outcome.timings.push(Timing { what, took: since.elapsed(), target });
    }

    /// Stops the load, has it stored, and compares every event. `workers` are those still running.
    pub async fn finish(mut self, workers: &[&Server]) -> Result<Outcome> {
        let report = self.load.stop().await?;
        report.ensure_all_acknowledged()?;
        self.reader.flush().await?;
        let verdict = verify(&self.reader, &self.trucks, &report.ledger).await?;
        verdict.ensure_intact()?;
        for worker in workers {
            let breaks = worker.counter("penstock_worker_log_breaks_total").await?;
            ensure!(breaks == 0, "a worker found {breaks} gaps or rewinds in the log");
        }
        self.outcome.notes.push(format!("{} requests, {} resends", report.requests, report.resends));
        Ok(Outcome { verdict: Some(verdict), ..self.outcome })
    }
}

/// Adds the end of every process's log to an error.
pub(super) fn explain<T>(servers: &[&Server], outcome: Result<T>) -> Result<T> {
    servers.iter().fold(outcome, |outcome, server| server.explain(outcome))
}
