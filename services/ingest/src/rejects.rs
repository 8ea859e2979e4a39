//! Keeps what was rejected or refused, since devices do not read replies.

use std::hash::BuildHasher;
use std::sync::Arc;

use axum::http::StatusCode;
use foldhash::fast::FixedState;
use penstock_api::{ApiError, Caller};
use penstock_codec::Stream;
use penstock_event::{Batch, Builder, SeriesKey, UNKNOWN_DEVICE, Value};
use penstock_flow::Sender;
use penstock_formats::Reject;

use crate::Ingest;
use crate::metrics::METRICS;

/// A refused flood must not turn into a flood of appends.
const SENDER_REFUSALS_PER_SECOND: u32 = 50;
/// So that one noisy device leaves room for the others that share its token.
const DEVICE_REFUSALS_PER_SECOND: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Refused {
    Sender(Sender),
    /// By the hash of its id.
    Device(Sender, u64),
}

/// A row for each, of the reason's kind.
pub(crate) fn batch_of(rejects: &[Reject], caller: &Caller, now: i64) -> Batch {
    let (mut builder, mut key) = (Builder::default(), SeriesKey::default());
    let token = caller.token.as_ref().map(|token| token.id.to_string());
    for (reject, time) in rejects.iter().zip(now..) {
        // A bound token can speak only for its own device, and an id may itself be what was wrong.
        let device = caller.bound_device().or(reject.device.as_deref());
        let device = device.filter(|device| key.build(device, reject.reason, &mut []).is_ok());
        builder.set("message", Value::Text(&reject.message[..reject.message.floor_char_boundary(4096)]));
        if reject.record > 0 {
            builder.set("record", Value::Unsigned(reject.record as u64));
            builder.set("raw", Value::Text(&reject.raw));
        }
        token.iter().for_each(|token| builder.set("token", Value::Text(token)));
        let series = key.build(device.unwrap_or(UNKNOWN_DEVICE), reject.reason, &mut []);
        series
            .and_then(|series| builder.commit(series, time))
            .expect("a reject is small and its names are checked");
    }
    builder.finish()
}

impl Ingest {
    pub(crate) async fn note_refusal(&self, caller: &Caller, device: Option<&str>, error: &ApiError) {
        METRICS.refused.with_label_values(&[&caller.namespace.name, error.status.as_str()]).inc();
        let reason = match error.status {
            StatusCode::BAD_REQUEST | StatusCode::LENGTH_REQUIRED | StatusCode::UNSUPPORTED_MEDIA_TYPE => {
                "request"
            }
            StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => {
                error.code
            }
            _ => return,
        };
        let (sender, hash) =
            (Sender::from(caller), FixedState::default().hash_one(caller.bound_device().or(device)));
        let limits = [
            (Refused::Device(sender, hash), DEVICE_REFUSALS_PER_SECOND),
            (Refused::Sender(sender), SENDER_REFUSALS_PER_SECOND),
        ];
        if self.refusals.book(&limits, 1).is_err() {
            return;
        }
        let device = device.map(str::to_owned);
        let reject = Reject { record: 0, reason, message: error.message.clone(), device, raw: String::new() };
        let batch = batch_of(&[reject], caller, self.node.clock.now());
        let memory = Arc::new(self.node.budget.charge(batch.memory_bytes()));
        // The sender is owed the refusal itself, whether or not this note of it is kept.
        let _ = self
            .appender
            .start(caller.namespace.topic(), Stream::Rejects, batch, memory)
            .await
            .finish()
            .await;
    }
}
