//! Sends one file's parts, a few at a time, and tallies the replies in the file's order.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use indicatif::ProgressBar;
use penstock_event::TimeRange;
use penstock_formats::{Context, Part, Splitter, decode};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::mixed::FieldTypes;
use super::moments::Moments;
use super::source::parts;
use crate::client::output::{Output, counted, note};
use crate::client::server::{Failure, Server, again};

/// For each file. More would scroll the summary away, and the server keeps them.
const REJECTS_SHOWN_MAX: u64 = 100;
const MIXED_SHOWN_MAX: usize = 10;
/// Reading a part here takes as long as on the server, so one at a time would hold the import to one core.
const PARTS_READ_AT_ONCE: usize = 2;

#[derive(Deserialize)]
pub(super) struct Reply {
    accepted: u64,
    rejected: u64,
    errors: Vec<Rejection>,
    #[serde(default)]
    pub events: Vec<Value>,
    #[serde(default)]
    events_left_out: u64,
}

#[derive(Deserialize)]
struct Rejection {
    record: usize,
    message: String,
}

/// Rejected records make the status 400, but the others are stored.
pub(super) async fn write(server: &Server, request: RequestBuilder) -> Result<Reply, Failure> {
    let (status, body) = match server.send(request).await {
        Ok(response) => {
            let (status, body) =
                (response.status(), response.bytes().await.map_err(|error| server.unanswered(error))?);
            (status, serde_json::from_slice(&body).unwrap_or_default())
        }
        Err(Failure::Refused { status: status @ StatusCode::BAD_REQUEST, body, .. }) => (status, body),
        Err(failure) => return Err(failure),
    };
    Reply::deserialize(&body).map_err(|_| Failure::Refused { status, body, retry_after: None })
}

#[derive(Default)]
pub(super) struct Tally {
    pub accepted: u64,
    pub rejected: u64,
    rejects_shown: u64,
    untimed: u64,
    types: FieldTypes,
}

impl Tally {
    /// Says what in a file that was sent whole may not be as its owner thinks.
    pub fn warn(&self, name: &str, expects_times: bool) {
        let warn = |text: &str| note(format_args!("warning: {name}: {text}"));
        if self.accepted + self.rejected == 0 {
            warn("it holds no records");
        }
        if self.rejected > self.rejects_shown {
            warn(&format!("{} not shown", counted(self.rejected - self.rejects_shown, "more reject")));
        }
        if self.untimed > 0 && expects_times {
            let records = counted(self.untimed, "record");
            warn(&format!("{records} had no time and took the arrival time; another import adds them again"));
        }
        for (field, text) in self.types.mixed().take(MIXED_SHOWN_MAX) {
            warn(&format!("{field:?} holds numbers but also text, such as {text:?}, which stays text"));
        }
    }
}

struct Flight {
    reply: AbortOnDropHandle<Result<Reply, Failure>>,
    moments: Moments,
    record_offset: usize,
    input_bytes: u64,
}

pub(super) struct Upload<'a> {
    pub server: &'a Server,
    pub name: &'a str,
    pub bar: &'a ProgressBar,
    pub requests_max: usize,
    pub patience: Duration,
    pub tally: &'a mut Tally,
}

impl Upload<'_> {
    /// `device` is the token's, for records that name none.
    pub async fn send(&mut self, splitter: Splitter<'static>, device: Option<String>) -> Result<()> {
        let params = splitter.plan().params.clone();
        let request = self.server.request(Method::POST, &["events"])?.query(&params.pairs());
        let read = |part: Result<Part, _>| {
            let (params, device) = (params.clone(), device.clone());
            spawn_blocking(move || {
                let context = Context { now: 0, allowed: TimeRange::ALL, device: device.as_deref() };
                part.map(|part| {
                    // What cannot be read here is still sent, for the server to judge.
                    let decoded = decode(&part.body, None, &params, &context).ok();
                    (Moments::of(decoded.as_ref()), decoded, part)
                })
            })
        };
        let mut parts = pin!(parts(splitter).map(read).buffered(PARTS_READ_AT_ONCE));
        let (mut flights, mut outcome) = (VecDeque::<Flight>::new(), Ok(()));
        while let Some(read) = parts.next().await {
            let (moments, decoded, Part { body, record_offset, input_bytes }) = match read? {
                Ok(read) => read,
                Err(error) => {
                    outcome = Err(anyhow::Error::from(error));
                    break;
                }
            };
            if let Some(decoded) = decoded {
                self.tally.untimed += decoded.untimed as u64;
                self.tally.types.note(&decoded.batch);
            }
            let last_tie = flights.iter().rposition(|flight| moments.must_follow(&flight.moments));
            let over_limit = (flights.len() + 1).saturating_sub(self.requests_max);
            for flight in flights.drain(..last_tie.map_or(0, |index| index + 1).max(over_limit)) {
                self.land(flight).await?;
            }
            let reply = self.launch(again(&request).body(body));
            flights.push_back(Flight { reply, moments, record_offset, input_bytes });
        }
        for flight in flights {
            self.land(flight).await?;
        }
        outcome
    }

    fn launch(&self, request: RequestBuilder) -> AbortOnDropHandle<Result<Reply, Failure>> {
        let (server, bar, patience) = (self.server.clone(), self.bar.clone(), self.patience);
        AbortOnDropHandle::new(tokio::spawn(async move {
            let tell = |failure: &Failure, pause: Duration| {
                bar.suspend(|| {
                    note(format_args!("Sending a part again in {:.1} s: {failure}", pause.as_secs_f32()))
                });
            };
            server.persist(patience, || write(&server, again(&request)), tell).await
        }))
    }

    async fn land(&mut self, flight: Flight) -> Result<()> {
        let reply = flight.reply.await?.map_err(|failure| match failure.code() {
            Some("too_large") => anyhow!("{failure}; lower --part-bytes"),
            _ => failure.into(),
        })?;
        let tally = &mut *self.tally;
        tally.accepted += reply.accepted;
        tally.rejected += reply.rejected;
        self.bar.set_position(flight.input_bytes);
        self.bar.set_message(counted(tally.accepted, "event"));
        self.bar.suspend(|| {
            for Rejection { record, message } in
                reply.errors.iter().take((REJECTS_SHOWN_MAX - tally.rejects_shown) as usize)
            {
                note(format_args!("{}:{}: {message}", self.name, record + flight.record_offset));
                tally.rejects_shown += 1;
            }
            if reply.events_left_out > 0 {
                note(format_args!(
                    "Left out {}; lower --part-bytes.",
                    counted(reply.events_left_out, "event")
                ));
            }
            Output::stdout()
                .write(reply.events.iter().map(|event| format!("{event}\n")).collect::<String>().as_bytes())
        })
    }
}
