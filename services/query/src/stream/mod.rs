//! Events as they arrive, as server-sent events.

mod hub;
mod queue;
mod throttle;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures::{StreamExt, stream};
use penstock_api::{Result, Visit, parse_duration};
use penstock_catalog::{Namespace, Scope};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::hub::Hub;
use self::hub::Subscription;
use self::queue::{Item, Taken};
use crate::Query;
use crate::arrivals::{Interest, write_spilled};

/// With the catalog's poll, well inside the 5 s in which a revoked token must stop working.
const TOKEN_CHECK: Duration = Duration::from_secs(1);
/// Keeps proxies from closing a quiet stream. Writing is also the only way to learn that its reader has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/stream", get(subscribe))
}

async fn subscribe(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    let interest = Interest::take(&caller, &mut visit.params, query.node.clock.now())?;
    let throttle = visit.params.take_with("throttle", parse_duration)?;
    std::mem::take(&mut visit.params).finish()?;
    let subscription = query.hub.subscribe(&caller.namespace, interest, throttle).await?;
    let now = Instant::now();
    let sender =
        Sender { query, visit, namespace: caller.namespace, subscription, checked: now, written: now };
    let chunks = stream::unfold(Some(sender), |sender| async {
        let mut sender = sender?;
        Some(match sender.next_chunk().await {
            Ok(chunk) => (chunk, Some(sender)),
            Err(reason) => (format!(": ended: {reason}\n\n").into(), None),
        })
    });
    let opening = stream::iter([Bytes::from_static(b": subscribed\n\n")]);
    // The last tells nginx not to hold events back.
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(opening.chain(chunks).map(Ok::<_, Infallible>))).into_response())
}

struct Sender {
    query: Arc<Query>,
    visit: Visit,
    namespace: Arc<Namespace>,
    subscription: Subscription,
    checked: Instant,
    written: Instant,
}

impl Sender {
    /// An error says why the stream is over.
    async fn next_chunk(&mut self) -> Result<Bytes, &'static str> {
        loop {
            if self.query.node.draining.is_cancelled() {
                return Err("the server is stopping; connect again");
            }
            if self.checked.elapsed() >= TOKEN_CHECK {
                self.check_token().await?;
            }
            let queue = &self.subscription.subscriber.queue;
            let mut chunk = self.write(queue.take()?).await;
            if chunk.is_empty() && self.written.elapsed() >= KEEP_ALIVE {
                chunk.extend_from_slice(b":\n\n");
            }
            if !chunk.is_empty() {
                self.written = Instant::now();
                return Ok(chunk.into());
            }
            tokio::select! {
                () = queue.changed() => {}
                () = self.query.node.draining.cancelled() => {}
                () = sleep_until(self.checked + TOKEN_CHECK) => {}
            }
        }
    }

    async fn check_token(&mut self) -> Result<(), &'static str> {
        self.checked = Instant::now();
        match self.visit.caller_in(&self.query.node, Some(&self.namespace.name)).await {
            Ok(caller) if caller.namespace.id == self.namespace.id && caller.require(Scope::Read).is_ok() => {
                Ok(())
            }
            // Known tokens keep working while the catalog is unreachable.
            Err(error) if error.status.is_server_error() => Ok(()),
            _ => Err("the token is revoked or expired, or the namespace is deleted"),
        }
    }

    async fn write(&self, Taken { dropped, items }: Taken) -> Vec<u8> {
        let mut out = Vec::new();
        write_loss(&mut out, dropped);
        for item in items {
            match item {
                Item::Message(message) => out.extend_from_slice(&message),
                Item::Spilled(event) => {
                    let start = out.len();
                    out.extend_from_slice(b"data: ");
                    if write_spilled(&self.query.node, self.namespace.id, &event, &mut out).await.is_ok() {
                        out.extend_from_slice(b"\n\n");
                    } else {
                        out.truncate(start);
                        write_loss(&mut out, 1);
                    }
                }
            }
        }
        out
    }
}

fn write_loss(out: &mut Vec<u8>, count: u64) {
    if count > 0 {
        out.extend_from_slice(format!("event: dropped\ndata: {{\"count\":{count}}}\n\n").as_bytes());
    }
}
