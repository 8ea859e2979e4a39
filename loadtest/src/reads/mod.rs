//! Times reads of a stored fleet, in Penstock and in its peers, and checks every answer.

mod questions;
mod truth;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;

pub use self::questions::FLEET_MAX;
use self::questions::Question;
pub use self::truth::Truth;
use crate::bench::{Peer, Samples};
use crate::client::Client;
use crate::seeded::draw_below;
use crate::trucks::{Workload, at_least_one};

#[derive(Clone, Debug, Args)]
pub struct Reads {
    /// Times that each read of one device is timed, each time for another
    #[arg(long, default_value_t = 1000, value_parser = at_least_one)]
    device_reads: u64,
    /// Times that each read of the whole fleet is timed
    #[arg(long, default_value_t = 20, value_parser = at_least_one)]
    fleet_reads: u64,
    /// Times that each export is timed; 0 leaves them out
    #[arg(long, default_value_t = 1)]
    exports: u64,
}

impl Reads {
    /// Asks every question of a server that holds the whole workload. `peer` is `None` for Penstock.
    pub async fn measure(
        &self,
        client: &Client,
        peer: Option<Peer>,
        workload: Workload,
        truth: &Truth,
    ) -> Result<Samples> {
        let mut samples = Samples::new();
        for question in Question::ALL {
            let figure = question.figure();
            let millis = self.time(client, peer, question, workload, truth).await.context(figure.label())?;
            samples.extend(millis.into_iter().map(|millis| (figure, millis)));
        }
        Ok(samples)
    }

    /// Milliseconds until each answer's last byte, and before it is parsed. None if this server is not asked.
    async fn time(
        &self,
        client: &Client,
        peer: Option<Peer>,
        question: Question,
        workload: Workload,
        truth: &Truth,
    ) -> Result<Vec<f64>> {
        let (untimed, timed) = match question {
            Question::DeviceLatest | Question::DeviceHour => (self.device_reads / 10, self.device_reads),
            Question::FleetLatest | Question::FleetMean => (2, self.fleet_reads),
            Question::Ndjson | Question::Csv => (0, self.exports),
        };
        // One buffer for all, or growing it would be timed as the server's work.
        let (mut millis, mut body) = (Vec::new(), Vec::new());
        for turn in 0..untimed + timed {
            let truck = draw_below(workload.seed, turn, workload.devices);
            let Some((path, query)) = question.request(peer, truck, truth) else { break };
            let query: Vec<(&str, &str)> =
                query.iter().map(|(name, value)| (*name, value.as_str())).collect();
            body.clear();
            let (started, mut lines) = (Instant::now(), 0);
            let mut response = client.get(path, &query).await?;
            while let Some(chunk) = response.chunk().await? {
                match question.is_export() {
                    true => lines += memchr::memchr_iter(b'\n', &chunk).count() as u64,
                    false => body.extend_from_slice(&chunk),
                }
            }
            if turn >= untimed {
                millis.push(started.elapsed().as_secs_f64() * 1e3);
            }
            if question.is_export() {
                let expected = question.lines(peer, truth.events);
                ensure!(lines == expected, "the export has {lines} lines, not {expected}");
            } else {
                truth.check(question, truck, question.numbers(peer, &body)?)?;
            }
        }
        Ok(millis)
    }
}
