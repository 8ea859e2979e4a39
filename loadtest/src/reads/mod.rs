//! Times reads of a stored fleet, in Penstock and in its peers, and checks every answer.

mod questions;
mod truth;

use std::path::PathBuf;
use std::slice;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use hdrhistogram::Histogram;

use self::questions::{FLEET_MAX, Question};
use self::truth::Truth;
use crate::bench::contender::{Contender, Running};
use crate::bench::{Peer, contenders, cpu_seconds_once_settled, wait_for_count};
use crate::client::Client;
use crate::load::{Load, Pace};
use crate::report::Latency;
use crate::seeded::draw_below;
use crate::server::Launch;
use crate::trucks::{KIND, Trucks, Workload, at_least_one};

#[derive(Clone, Debug, Args)]
pub struct Reads {
    /// The peers to race; none if the flag is given alone
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "questdb,victoria-metrics")]
    pub peers: Vec<Peer>,
    /// The folder that loadtest/fetch-peers.sh prints
    #[arg(long, value_name = "DIR")]
    pub peers_dir: Option<PathBuf>,
    /// Events to store, rounded up to the same number for each truck
    #[arg(long, default_value_t = 50_000_000, value_parser = at_least_one)]
    pub events: u64,
    /// Times that each read of one device is timed, each time for another
    #[arg(long, default_value_t = 1000, value_parser = at_least_one)]
    pub device_reads: u64,
    /// Times that each read of the whole fleet is timed
    #[arg(long, default_value_t = 20, value_parser = at_least_one)]
    pub fleet_reads: u64,
    /// Times that each export is timed; 0 leaves them out
    #[arg(long, default_value_t = 1)]
    pub exports: u64,
    #[command(flatten)]
    pub workload: Workload,
    #[command(flatten)]
    pub pace: Pace,
}

impl Reads {
    /// Gives a table with a column for each server. Without `penstock`, the peers race alone.
    pub async fn run(&self, penstock: Option<Launch>) -> Result<String> {
        let Workload { devices, format, .. } = self.workload;
        ensure!(
            devices <= FLEET_MAX,
            "the fleet's latest is timed as one page: give at most {FLEET_MAX} devices"
        );
        let contenders = contenders(penstock, &self.peers, self.peers_dir.as_deref(), format)?;
        let trucks = Trucks::new(self.workload, self.events.next_multiple_of(devices))?;
        let (truth, mut columns) = (Truth::of(trucks), Vec::new());
        for contender in &contenders {
            let running = contender.start().await.context(contender.name())?;
            let column = self.measure(contender, &running, &trucks, &truth).await;
            columns.push(running.process().explain(column).context(contender.name())?);
            running.clean_up().await?;
        }
        let mut table = Table::new();
        let title = format!("{} events from {devices} devices: median, p99", trucks.events());
        table.load_preset(ASCII_MARKDOWN);
        table.set_header(
            [title].into_iter().chain(contenders.iter().map(|contender| contender.name().into())),
        );
        for (row, question) in Question::ALL.into_iter().enumerate() {
            table.add_row([question.title()].into_iter().chain(columns.iter().map(|column| &*column[row])));
        }
        Ok(table.to_string())
    }

    /// A cell for each question.
    async fn measure(
        &self,
        contender: &Contender,
        running: &Running,
        trucks: &Trucks,
        truth: &Truth,
    ) -> Result<Vec<String>> {
        let (client, peer) = (&running.client, contender.as_peer());
        if peer == Some(Peer::Questdb) {
            let device = format!("device symbol capacity {} index", self.workload.devices.max(2));
            let table = format!(
                "create table {KIND} ({device}, timestamp timestamp) timestamp(timestamp) partition by day wal"
            );
            client.get("/exec", &[("query", &table)]).await?;
        }
        Load::start(slice::from_ref(client), trucks, self.pace).finish().await?.ensure_all_acknowledged()?;
        wait_for_count(running, trucks.events()).await?;
        cpu_seconds_once_settled(running.process()).await?;
        let mut cells = Vec::new();
        for question in Question::ALL {
            let cell = match self.time(client, peer, question, truth).await.context(question.title())? {
                None => "-".into(),
                Some(Latency { p50_ms, .. }) if question.is_export() => {
                    format!("{:.1} s, {:.0} events/s", p50_ms / 1e3, trucks.events() as f64 / p50_ms * 1e3)
                }
                Some(Latency { p50_ms, p99_ms, .. }) => format!("{p50_ms:.2} ms, {p99_ms:.2} ms"),
            };
            eprintln!("{}: {}: {cell}", contender.name(), question.title());
            cells.push(cell);
        }
        Ok(cells)
    }

    /// Until the answer's last byte, and before it is parsed. `None` if the question is not asked of this server.
    async fn time(
        &self,
        client: &Client,
        peer: Option<Peer>,
        question: Question,
        truth: &Truth,
    ) -> Result<Option<Latency>> {
        let (untimed, timed) = match question {
            Question::DeviceLatest | Question::DeviceHour => (self.device_reads / 10, self.device_reads),
            Question::FleetLatest | Question::FleetMean => (2, self.fleet_reads),
            Question::Ndjson | Question::Csv => (0, self.exports),
        };
        let mut micros = Histogram::new(3)?;
        for turn in 0..untimed + timed {
            let truck = draw_below(self.workload.seed, turn, self.workload.devices);
            let Some((path, query)) = question.request(peer, truck, truth) else { return Ok(None) };
            let query: Vec<(&str, &str)> =
                query.iter().map(|(name, value)| (*name, value.as_str())).collect();
            let (started, mut body, mut lines) = (Instant::now(), Vec::new(), 0);
            let mut response = client.get(path, &query).await?;
            while let Some(chunk) = response.chunk().await? {
                match question.is_export() {
                    true => lines += memchr::memchr_iter(b'\n', &chunk).count() as u64,
                    false => body.extend_from_slice(&chunk),
                }
            }
            if turn >= untimed {
                micros.record(started.elapsed().as_micros() as u64)?;
            }
            if question.is_export() {
                let expected = question.lines(peer, truth.events);
                ensure!(lines == expected, "the export has {lines} lines, not {expected}");
            } else {
                truth.check(question, truck, question.numbers(peer, &body)?)?;
            }
        }
        Ok((timed > 0).then(|| Latency::of(&micros)))
    }
}
