//! What a webhook says.

use aws_lc_rs::digest;
use penstock_catalog::Rule;
use penstock_formats::JsonEvents;
use penstock_formats::time::rfc3339;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Alert, State};

/// A larger event is left out, so that unsent webhooks stay small.
const EVENT_BYTES_MAX: usize = 8 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Webhook {
    /// Counts one rule's webhooks in one partition.
    pub number: u64,
    pub device: Box<str>,
    /// As in [`Alert`].
    pub time: i64,
    pub made: i64,
    pub body: String,
}

#[derive(Serialize)]
struct Body<'a> {
    namespace: &'a str,
    rule: &'a str,
    device: &'a str,
    state: State,
    timestamp: String,
    since: String,
    event: Option<&'a RawValue>,
}

impl Webhook {
    /// `events` writes the batch that the alert's row is in.
    pub fn new(
        namespace: &str,
        rule: &Rule,
        alert: Alert,
        events: Option<&mut JsonEvents>,
        now: i64,
    ) -> Self {
        let mut event = Vec::new();
        if let Some((events, row)) = events.zip(alert.row) {
            events.write(&mut event, row, &|_| None);
        }
        let body = Body {
            namespace,
            rule: &rule.name,
            device: &alert.device,
            state: alert.state,
            timestamp: rfc3339(alert.at),
            since: rfc3339(alert.since),
            event: serde_json::from_slice(&event).ok().filter(|_| event.len() <= EVENT_BYTES_MAX),
        };
        let body = serde_json::to_string(&body).expect("a body is plain data");
        Self { number: 0, device: alert.device, time: alert.time, made: now, body }
    }

    pub fn test(namespace: &str, rule: &Rule, now: i64) -> Self {
        let device = rule.device.as_deref().unwrap_or("test").into();
        let alert = Alert { device, state: State::Test, at: now, since: now, time: now, row: None };
        Self::new(namespace, rule, alert, None, now)
    }

    /// Follows from what is stored, so it is the same on every try.
    pub fn id(&self, rule: &Rule) -> String {
        let parts = [&rule.id.0.to_be_bytes(), &self.number.to_be_bytes(), self.body.as_bytes()].concat();
        format!("msg_{}", hex::encode(&digest::digest(&digest::SHA256, &parts).as_ref()[..16]))
    }
}
