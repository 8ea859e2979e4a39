//! The way of every write of events, whatever its route.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header;
use axum::http::request::Parts;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_api::{ApiError, Caller, Result, Visit};
use penstock_catalog::Scope;
use penstock_codec::Stream;
use penstock_event::{Batch, Spill, TimeRange};
use penstock_flow::compute_for;
use penstock_formats::{Context, Decoded, Format, ParamError, Reject, WriteParams, decode};
use tokio::time::Instant;

use crate::appender::Appending;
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
    pub visit: Visit,
    /// The one in the path.
    pub device: Option<String>,
    pub dialect: Dialect,
    pub request: Request,
}

/// All that is kept of a write while the log syncs.
struct Underway {
    caller: Caller,
    device: Option<String>,
    began: Instant,
    is_dry_run: bool,
    outcome: Result<(Written, Option<Appending>)>,
}

pub(crate) struct Written {
    pub accepted: usize,
    pub rejected: usize,
    pub rejects: Vec<Reject>,
    /// For a dry run: what would have been stored.
    pub unstored: Option<Box<(Batch, Vec<Spill>)>>,
}

impl Write {
    /// The request's, over the path's device, over the token's defaults.
    fn params(&self, caller: &Caller, given: &[(String, String)]) -> Result<WriteParams, ParamError> {
        let mut params = WriteParams::default();
        params.set_all(caller.token.as_ref().map_or(&[], |token| &token.grant.defaults))?;
        params.device.take_if(|_| self.device.is_some());
        params.set_all(given)?;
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
    pub(crate) fn write(self: Arc<Self>, write: Write) -> impl Future<Output = Result<Written>> {
        // Boxed apart, so that the core that read the request frees its many parts. Another may take the reply.
        let starting = Box::pin(self.clone().start_write(write));
        async move {
            let Underway { caller, device, began, is_dry_run, outcome } = starting.await?;
            let outcome = match outcome {
                Ok((written, Some(appending))) => {
                    appending.finish().await.map(|()| written).map_err(ApiError::from)
                }
                other => other.map(|(written, _)| written),
            };
            match &outcome {
                Ok(Written { unstored: None, accepted, rejected, .. }) => {
                    METRICS.acknowledge.observe(began.elapsed().as_secs_f64());
                    METRICS.accepted.with_label_values(&[&caller.namespace.name]).inc_by(*accepted as u64);
                    if *rejected > 0 {
                        METRICS
                            .rejected
                            .with_label_values(&[&caller.namespace.name])
                            .inc_by(*rejected as u64);
                    }
                }
                Err(error) if !is_dry_run => {
                    Box::pin(self.note_refusal(&caller, device.as_deref(), error)).await
                }
                _ => {}
            }
            outcome
        }
    }

    async fn start_write(self: Arc<Self>, mut write: Write) -> Result<Underway> {
        let (caller, began) = (write.visit.caller(&self.node).await?, Instant::now());
        let given = std::mem::take(&mut write.visit.params).into_pairs();
        let named = given.iter().find(|(name, _)| name == "device").map(|(_, device)| device);
        let (device, params) = (write.device.as_ref().or(named).cloned(), write.params(&caller, &given));
        let is_dry_run = params.as_ref().is_ok_and(|params| params.dry_run);
        let outcome = match caller.require(Scope::Write).and(params.map_err(ApiError::invalid)) {
            Ok(params) => self.hand_over(&caller, write, params).await,
            Err(error) => Err(error),
        };
        Ok(Underway { caller, device, began, is_dry_run, outcome })
    }

    async fn hand_over(
        &self,
        caller: &Caller,
        write: Write,
        params: WriteParams,
    ) -> Result<(Written, Option<Appending>)> {
        let Write { device, dialect, request, .. } = write;
        let (Parts { headers, .. }, body) = request.into_parts();
        let device = caller.device(device)?;
        let is_dry_run = params.dry_run;
        self.admit(caller, device.as_deref().or(params.device.as_deref())).await?;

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
        self.pay_for(caller, accepted + rejected).await?;
        if is_dry_run {
            return Ok((
                Written { accepted, rejected, rejects, unstored: Some(Box::new((batch, spills))) },
                None,
            ));
        }

        if !spills.is_empty() {
            let put = |spill: Spill| async move {
                self.node.blobs.put(namespace.id, &spill.key, spill.text.into()).await
            };
            stream::iter(spills).map(put).buffer_unordered(SPILLS_AT_ONCE).try_collect::<()>().await?;
        }
        memory.set(2 * batch.memory_bytes());
        let memory = Arc::new(memory);
        let mut appending =
            self.appender.start(namespace.topic(), Stream::Events, batch, memory.clone()).await;
        if !rejects.is_empty() {
            let kept = rejects::batch_of(&rejects, caller, now);
            appending =
                appending.and(self.appender.start(namespace.topic(), Stream::Rejects, kept, memory).await);
        }
        Ok((Written { accepted, rejected, rejects, unstored: None }, Some(appending)))
    }
}
