//! Holds a write to the pressure on its path, its rate limits and its namespace's quota.

use std::time::Duration;

use axum::http::StatusCode;
use bytesize::ByteSize;
use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_api::{ApiError, Caller, Result};
use penstock_backend::NamespaceId;
use penstock_catalog::Namespace;
use penstock_event::DeviceKey;
use penstock_flow::{Admission, RateLimiter, Sender};
use tokio::time::Instant;

use crate::Ingest;
use crate::metrics::METRICS;

/// How often a namespace with a quota has its heads read.
const QUOTA_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Limited {
    Namespace(NamespaceId),
    Token(Sender),
}

#[derive(Default)]
pub(crate) struct Limits {
    rates: RateLimiter<Limited>,
    stored_bytes: Mutex<HashMap<NamespaceId, (Instant, u64)>>,
}

async fn pace(wait: Duration) {
    if !wait.is_zero() {
        METRICS.paced.inc();
        tokio::time::sleep(wait).await;
    }
}

impl Ingest {
    /// Before the body is read, so that a refusal is cheap.
    pub(crate) async fn admit(&self, caller: &Caller, device: Option<&str>) -> Result<()> {
        self.check_quota(&caller.namespace).await?;
        self.book(caller, 0)?;
        self.yield_to_pressure(caller, device).await
    }

    pub(crate) async fn yield_to_pressure(&self, caller: &Caller, device: Option<&str>) -> Result<()> {
        let partition =
            device.map(|device| DeviceKey::of(device).partition(caller.namespace.partition_count));
        match self.node.flow.admit(Sender::from(caller), partition) {
            Admission::Go => {}
            Admission::Pace(wait) => pace(wait).await,
            Admission::Refuse(reading) => {
                let (measure, percent) = (reading.measure.name(), reading.level * 100.0);
                return Err(ApiError::overloaded(format!("{measure} is at {percent:.0}% of its limit")));
            }
        }
        Ok(())
    }

    /// Once the events are counted.
    pub(crate) async fn pay_for(&self, caller: &Caller, events: usize) -> Result<()> {
        pace(self.book(caller, events)?).await;
        self.node.flow.count_events(Sender::from(caller), events);
        Ok(())
    }

    fn book(&self, caller: &Caller, events: usize) -> Result<Duration> {
        let of_namespace =
            caller.namespace.settings.rate_limit.map(|rate| (Limited::Namespace(caller.namespace.id), rate));
        let of_token = caller.token.as_ref().and_then(|token| token.grant.rate_limit);
        let limits: Vec<_> = of_token
            .map(|rate| (Limited::Token(Sender::from(caller)), rate))
            .into_iter()
            .chain(of_namespace)
            .collect();
        if limits.is_empty() {
            return Ok(Duration::ZERO);
        }
        self.limits.rates.book(&limits, events).map_err(|(limited, rate)| {
            let whose = if let Limited::Token(_) = limited { "token" } else { "namespace" };
            let message =
                format!("this {whose} is over its limit of {rate} events a second; send again later");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message)
        })
    }

    async fn check_quota(&self, namespace: &Namespace) -> Result<()> {
        let Some(quota) = namespace.settings.storage_quota else { return Ok(()) };
        let (is_stale, mut stored) = {
            let mut known = self.limits.stored_bytes.lock();
            let (due, stored) = known.entry(namespace.id).or_insert((Instant::now(), 0));
            let is_stale = *due <= Instant::now();
            if is_stale {
                *due = Instant::now() + QUOTA_INTERVAL;
            }
            (is_stale, *stored)
        };
        // Through a store outage the last figure stands, since the log must go on absorbing writes.
        let partitions: Vec<_> = namespace.topic().partitions().filter(|_| is_stale).collect();
        let heads = tokio::time::timeout(Duration::from_secs(1), self.node.runs.heads(&partitions));
        if is_stale && let Ok(Ok(heads)) = heads.await {
            stored = heads.iter().map(|head| head.stored_bytes()).sum();
            self.limits.stored_bytes.lock().entry(namespace.id).and_modify(|known| known.1 = stored);
        }
        if stored < quota {
            return Ok(());
        }
        let message = format!(
            "this namespace stores {}, over its quota of {}; delete events or raise the quota",
            ByteSize(stored),
            ByteSize(quota)
        );
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "over_quota", message))
    }
}
