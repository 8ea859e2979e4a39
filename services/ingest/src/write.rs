//! The way of every write of events, whatever its route.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use futures::{StreamExt, TryStreamExt, stream};
use penstock_api::{ApiError, Caller, Result};
use penstock_catalog::Scope;
use penstock_codec::Stream;
use penstock_event::{Batch, Spill, TimeRange};
use penstock_flow::compute_for;
use penstock_formats::{Context, Decoded, Format, ParamError, Reject, WriteParams, decode};
use tokio::time::Instant;

use crate::metrics::METRICS;
use crate::{Ingest, rejects};

const SPILLS_AT_ONCE: usize = 8;

/// Whose write route a request came by.
#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    Penstock,
    ThingsBoard,
    Influx { expects_nanos: bool, is_all_or_nothing: bool },
}

pub(crate) struct Write {
    pub caller: Caller,
    /// The one in the path.
    pub device: Option<String>,
    pub dialect: Dialect,
    pub params: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Body,
}

pub(crate) struct Written {
    pub accepted: usize,
    pub rejected: usize,
    pub rejects: Vec<Reject>,
    /// For a dry run: what would have been stored.
    pub unstored: Option<(Batch, Vec<Spill>)>,
}

impl Write {
    /// The request's, over the path's device, over the token's defaults.
    fn params(&self) -> Result<WriteParams, ParamError> {
        let mut params = WriteParams::default();
        params.set_all(self.caller.token.as_ref().map_or(&[], |token| &token.grant.defaults))?;
        params.device.take_if(|_| self.device.is_some());
        params.set_all(&self.params)?;
        match self.dialect {
            Dialect::Penstock => {}
            Dialect::ThingsBoard => params.format = Some(Format::ThingsBoard),
            Dialect::Influx { expects_nanos, .. } => {
                params.format = Some(Format::LineProtocol);
                (params.is_influx, params.expects_nanos) = (true, expects_nanos);
            }
        }
        Ok(params)
    }
}

impl Ingest {
    /// On success the accepted events are durable.
    pub(crate) async fn write(&self, write: Write) -> Result<Written> {
        let (caller, began) = (write.caller.clone(), Instant::now());
        let named = write.params.iter().find(|(name, _)| name == "device").map(|(_, device)| device);
        let device = write.device.as_ref().or(named).cloned();
        let params = write.params();
        let is_dry_run = params.as_ref().is_ok_and(|params| params.dry_run);
        let outcome = match caller.require(Scope::Write).and(params.map_err(ApiError::invalid)) {
            Ok(params) => self.try_write(write, params).await,
            Err(error) => Err(error),
        };
        match &outcome {
            Ok(Written { unstored: None, accepted, rejected, .. }) => {
                METRICS.acknowledge.observe(began.elapsed().as_secs_f64());
                METRICS.accepted.with_label_values(&[&caller.namespace.name]).inc_by(*accepted as u64);
                if *rejected > 0 {
                    METRICS.rejected.with_label_values(&[&caller.namespace.name]).inc_by(*rejected as u64);
                }
            }
            Err(error) if !is_dry_run => self.note_refusal(&caller, device.as_deref(), error).await,
            _ => {}
        }
        outcome
    }

    async fn try_write(&self, write: Write, params: WriteParams) -> Result<Written> {
        let Write { caller, device, dialect, headers, body, .. } = write;
        let device = caller.device(device)?;
        let is_dry_run = params.dry_run;
        self.admit(&caller, device.as_deref().or(params.device.as_deref())).await?;

        let mut memory = self.node.budget.charge_to(caller.namespace.id);
        let text = self.receive(caller.namespace.id, &headers, body, &mut memory).await?;
        let (now, namespace) = (self.node.clock.now(), &caller.namespace);
        let allowed = TimeRange { first: namespace.oldest_kept(now), last: namespace.newest_accepted(now) };
        let content_type = headers.get(header::CONTENT_TYPE).cloned();
        let decoded = compute_for(namespace.id, text.len(), move || {
            let content_type = content_type.as_ref().and_then(|value| value.to_str().ok());
            decode(&text, content_type, &params, &Context { now, allowed, device: device.as_deref() })
        });
        let Decoded { mut batch, mut spills, rejected, rejects, other_device, .. } =
            decoded.await.map_err(ApiError::invalid)?;
        if let Some(other) = other_device {
            caller.device(Some(other.clone()))?;
            return Err(ApiError::invalid(format!(
                "the request names the device {other:?}, but its path names another"
            )));
        }
        if rejected > 0 && matches!(dialect, Dialect::Influx { is_all_or_nothing: true, .. }) {
            (batch, spills) = Default::default();
        }
        let accepted = batch.len();
        self.pay_for(&caller, accepted + rejected).await?;
        if is_dry_run {
            return Ok(Written { accepted, rejected, rejects, unstored: Some((batch, spills)) });
        }

        if !spills.is_empty() {
            let put = |spill: Spill| async move {
                self.node.blobs.put(namespace.id, &spill.key, spill.text.into()).await
            };
            stream::iter(spills).map(put).buffer_unordered(SPILLS_AT_ONCE).try_collect::<()>().await?;
        }
        memory.set(2 * batch.memory_bytes());
        let memory = Arc::new(memory);
        let events = self.appender.append(namespace.topic(), Stream::Events, batch, memory.clone());
        if rejects.is_empty() {
            events.await?;
        } else {
            let kept = rejects::batch_of(&rejects, &caller, now);
            let kept = Box::pin(self.appender.append(namespace.topic(), Stream::Rejects, kept, memory));
            tokio::try_join!(events, kept)?;
        }
        Ok(Written { accepted, rejected, rejects, unstored: None })
    }
}
