//! Sends bodies as devices would: over a fixed number of connections, again and again until acknowledged.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::body::Body;
use crate::client::{Client, successful};
use crate::progress;
use crate::report::{Latency, Ledger, Report};
use crate::trucks::{Trucks, at_least_one};
use crate::wait::wait_for;

/// A load that nobody stops ends after this long.
const DURATION_DEFAULT: Duration = Duration::from_secs(3600);
/// Short, so that a restarted server is under load again at once.
pub(crate) const RESEND_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Parser, Serialize)]
pub struct Pace {
    /// Requests in flight at once
    #[arg(long, default_value_t = 4, value_parser = at_least_one)]
    pub connections: u64,
    /// Events a second, with latency counted from when each request was due [default: as fast as answered]
    #[arg(long, value_parser = at_least_one)]
    pub rate: Option<u64>,
    /// Send nothing new after this long [default: 1h]
    #[arg(long, value_parser = humantime::parse_duration)]
    #[serde(skip)]
    pub duration: Option<Duration>,
    /// End the load if a request is still not acknowledged after being resent for this long
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    #[serde(skip)]
    pub patience: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

/// A load running in the background. Dropping it stops it.
pub struct Load {
    run: Arc<Run>,
    task: JoinHandle<Report>,
    _stop_on_drop: DropGuard,
}

impl Load {
    /// Sends the events of `trucks`, made on the fly, to each of `targets` in turn.
    pub fn start(targets: &[Client], trucks: &Trucks, pace: Pace) -> Self {
        let total = (!trucks.is_endless()).then_some(trucks.events());
        Self::spawn(targets, Box::new(trucks.bodies(0..trucks.events())), total, pace)
    }

    /// The same with consecutive bodies made beforehand, which leaves the CPU to the server.
    pub fn replay(targets: &[Client], bodies: Arc<[Body]>, pace: Pace) -> Self {
        let total = bodies.iter().map(Body::event_count).sum();
        Self::spawn(targets, Box::new((0..bodies.len()).map(move |at| bodies[at].clone())), Some(total), pace)
    }

    fn spawn(targets: &[Client], bodies: Bodies, total: Option<u64>, pace: Pace) -> Self {
        assert!(!targets.is_empty(), "a load needs a target");
        let run = Arc::new(Run {
            targets: targets.to_vec(),
            attempts: AtomicUsize::new(0),
            pace,
            started: Instant::now(),
            stop: CancellationToken::new(),
            bodies: Mutex::new(bodies),
            tally: Mutex::new(Tally {
                ledger: Ledger::default(),
                latency_micros: Histogram::new(3).expect("three digits are in range"),
                recent_micros: Histogram::new(3).expect("three digits are in range"),
                resends: 0,
                failure: None,
            }),
            acknowledged: progress::bar("sending", total),
        });
        Self { task: tokio::spawn(run.clone().drive()), _stop_on_drop: run.stop.clone().drop_guard(), run }
    }

    /// Events acknowledged so far.
    pub fn acknowledged(&self) -> u64 {
        self.run.acknowledged.position()
    }

    /// Of the requests acknowledged since this was last asked.
    pub(crate) async fn take_recent_latency(&self) -> Latency {
        let recent = &mut self.run.tally.lock().await.recent_micros;
        let latency = Latency::of(recent);
        recent.reset();
        latency
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Waits until `events` more are acknowledged, which shows that the server is taking writes.
    pub async fn wait_for_more(&self, events: u64) -> Result<()> {
        let goal = self.acknowledged() + events;
        wait_for("more acknowledged events", self.run.pace.patience, || async {
            let ended = self.task.is_finished();
            if self.acknowledged() >= goal {
                return Ok(Some(()));
            }
            let tally = self.run.tally.lock().await;
            ensure!(!ended, "the load has ended: {}", tally.failure.as_deref().unwrap_or("all was sent"));
            Ok(None)
        })
        .await
    }

    /// Sends nothing new, and waits for the requests in flight.
    pub async fn stop(self) -> Result<Report> {
        self.run.stop.cancel();
        self.finish().await
    }

    /// Waits until the events or the time run out.
    pub async fn finish(self) -> Result<Report> {
        Ok(self.task.await?)
    }
}

type Bodies = Box<dyn Iterator<Item = Body> + Send>;

/// What the connections of one load share.
struct Run {
    targets: Vec<Client>,
    attempts: AtomicUsize,
    pace: Pace,
    started: Instant,
    stop: CancellationToken,
    bodies: Mutex<Bodies>,
    tally: Mutex<Tally>,
    acknowledged: ProgressBar,
}

struct Tally {
    ledger: Ledger,
    latency_micros: Histogram<u64>,
    recent_micros: Histogram<u64>,
    resends: u64,
    failure: Option<String>,
}

enum Attempt {
    Acknowledged,
    Again { after: Duration, because: String },
}

impl Run {
    async fn drive(self: Arc<Self>) -> Report {
        futures::future::join_all((0..self.pace.connections).map(|_| self.keep_sending())).await;
        self.acknowledged.finish_and_clear();
        let tally = self.tally.lock().await;
        Report {
            ledger: tally.ledger.clone(),
            elapsed: self.started.elapsed(),
            requests: tally.latency_micros.len(),
            resends: tally.resends,
            latency: Latency::of(&tally.latency_micros),
            failure: tally.failure.clone(),
        }
    }

    async fn keep_sending(&self) {
        while let Some((body, due)) = self.next_due().await {
            let outcome = self.deliver(&body).await;
            let mut tally = self.tally.lock().await;
            match outcome {
                Ok(()) => {
                    let micros = due.elapsed().as_micros() as u64;
                    tally.latency_micros.record(micros).expect("the histogram grows to fit");
                    tally.recent_micros.record(micros).expect("the histogram grows to fit");
                    self.acknowledged.inc(body.event_count());
                }
                Err(error) => {
                    tally.ledger.unacknowledged.push(body.events);
                    tally.failure.get_or_insert(format!("{error:#}"));
                    self.stop.cancel();
                }
            }
        }
    }

    /// Holds the bodies while it waits, so that what was sent is always one range of events.
    async fn next_due(&self) -> Option<(Body, Instant)> {
        let end = self.started + self.pace.duration.unwrap_or(DURATION_DEFAULT);
        let mut bodies = self.bodies.lock().await;
        if self.stop.is_cancelled() || Instant::now() >= end {
            return None;
        }
        let body = bodies.next()?;
        let now = Instant::now();
        let mut due = now;
        if let Some(rate) = self.pace.rate {
            let sent = self.tally.lock().await.ledger.sent_count();
            due = self.started + Duration::from_secs_f64(sent as f64 / rate as f64);
            // Timers round up to a millisecond, which would hold back a schedule that is already late.
            if due > now {
                self.stop.run_until_cancelled(sleep_until(due.min(end))).await?;
            }
            if due >= end {
                return None;
            }
        }
        let sent = &mut self.tally.lock().await.ledger.sent;
        *sent = if sent.is_empty() { body.events.clone() } else { sent.start..body.events.end };
        Some((body, due))
    }

    async fn deliver(&self, body: &Body) -> Result<()> {
        let mut last_reason = String::from("no answer");
        let resending = async {
            while let Attempt::Again { after, because } = self.attempt(body).await? {
                last_reason = because;
                sleep(after).await;
                self.tally.lock().await.resends += 1;
            }
            Ok(())
        };
        let patience = self.pace.patience;
        let outcome = timeout(patience, resending).await;
        outcome.map_err(|_| anyhow!("a request was not acknowledged within {patience:?}: {last_reason}"))?
    }

    async fn attempt(&self, body: &Body) -> Result<Attempt> {
        let target = &self.targets[self.attempts.fetch_add(1, Ordering::Relaxed) % self.targets.len()];
        let request = target.request(Method::POST, body.format.route()).body(body.bytes.clone());
        let response = match request.send().await {
            Ok(response) => response,
            Err(error) => {
                return Ok(Attempt::Again { after: RESEND_PAUSE, because: format!("{:#}", anyhow!(error)) });
            }
        };
        if matches!(response.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            let asked =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let after = asked.map_or(RESEND_PAUSE, Duration::from_secs);
            let status = response.status();
            let because = format!("{status} {}", response.text().await.unwrap_or_default());
            return Ok(Attempt::Again { after, because });
        }
        // The status is the acknowledgement. The rest is read only so that the connection can be used again.
        successful(response).await?.bytes().await.ok();
        Ok(Attempt::Acknowledged)
    }
}
