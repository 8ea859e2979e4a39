//! Wires roles to backends, runs them, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use clap::ValueEnum;
use futures::future::OptionFuture;
use penstock_api::{Node, Survey};
use penstock_backend::{Blobs, Clock, Deadlines, Leases, Log, Random, Store, Timed};
use penstock_catalog::Catalog;
use penstock_flow::{Budget, Flow};
use penstock_runs::RunStore;
use penstock_worker::Worker;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::Listener;

/// For a worker's last flushes. What they leave is in the log.
const WORKER_STOP: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    Ingest,
    Worker,
    Query,
}

/// Without deadlines, which [`Process::start`] adds.
pub struct Backends {
    pub log: Arc<dyn Log>,
    /// Given to a process with the worker role, and to no other.
    pub leases: Option<Arc<dyn Leases>>,
    pub store: Arc<dyn Store>,
    pub blobs: Blobs,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    /// Whether other processes use them too.
    pub are_shared: bool,
}

#[derive(Clone)]
pub struct Settings {
    pub roles: Vec<Role>,
    pub instance: String,
    pub admin_token: String,
    pub memory_bytes: usize,
    pub deadlines: Deadlines,
    pub ingest: penstock_ingest::Settings,
    pub worker: penstock_worker::Settings,
}

pub struct Process {
    pub node: Arc<Node>,
    router: Router,
    worker: Option<Arc<Worker>>,
    shares_backends: bool,
}

impl Process {
    pub async fn start(backends: Backends, settings: Settings) -> Result<Self> {
        let Backends { log, leases, store, blobs, clock, random, are_shared } = backends;
        let (deadlines, has_role) = (settings.deadlines, |role| settings.roles.contains(&role));
        let (log, store): (Arc<dyn Log>, Arc<dyn Store>) =
            (Timed::new(log, deadlines), Timed::new(store, deadlines));
        let catalog = Catalog::open(store.clone(), log.clone(), clock.clone(), random.clone());
        let budget = Budget::new(settings.memory_bytes);
        let node = Arc::new(Node {
            catalog: catalog.await.context("cannot open the catalog")?,
            instance: settings.instance.clone(),
            admin_hash: Sha256::digest(&settings.admin_token).into(),
            runs: RunStore::new(store.clone(), budget.clone()),
            live_tails: Default::default(),
            flow: Flow::new(budget.clone()),
            survey: (has_role(Role::Query) || !are_shared).then(Survey::default),
            needs_store: !has_role(Role::Ingest),
            draining: CancellationToken::new(),
            log,
            store,
            blobs,
            deadlines,
            budget,
            clock,
            random,
        });

        let described = [penstock_ingest::described_routes(), penstock_query::described_routes()];
        let mut roles = penstock_api::openapi::router(described);
        if has_role(Role::Ingest) {
            roles = roles.merge(penstock_ingest::router(node.clone(), settings.ingest.clone()));
        }
        if has_role(Role::Query) {
            roles = roles.merge(penstock_query::router(node.clone())?);
        }
        let worker = leases
            .map(|leases| Worker::new(node.clone(), Timed::new(leases, deadlines), settings.worker.clone()));
        let router = penstock_api::router(node.clone(), roles);
        Ok(Self { node, router, worker: worker.transpose()?, shares_backends: are_shared })
    }

    /// Its routes, for callers that need no socket.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// Once the node's `draining` is cancelled: answers the requests in progress, stores the tails, and returns.
    /// Dropping this instead is a crash.
    pub async fn run(self, listener: Listener) {
        let (node, stop_worker) = (&self.node, CancellationToken::new());
        let spawn = |task| tokio_util::task::AbortOnDropHandle::new(tokio::spawn(task));
        let worker = self.worker.map(|worker| spawn(worker.run(stop_worker.clone())));
        let serve = async {
            listener.serve(self.router, node.draining.clone()).await;
            // After the requests, so that the last acknowledged events are flushed too.
            stop_worker.cancel();
            if let Some(worker) = worker
                && tokio::time::timeout(WORKER_STOP, worker).await.is_err()
            {
                tracing::warn!("stopping before every tail is stored; the rest is in the log");
            }
        };
        tokio::select! {
            () = serve => {}
            () = node.catalog.follow() => {}
            Some(()) = OptionFuture::from(node.survey.as_ref().map(|survey| survey.follow(node))) => {}
            () = node.catalog.announce_intake(), if self.shares_backends && !node.needs_store => {}
            () = node.flow.follow(&node.instance, self.shares_backends.then_some(&*node.store), &*node.clock) => {}
        }
    }
}
